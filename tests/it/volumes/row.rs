//! A volume's row in `kubeboot status`, as an operator reads it.

use crate::lab::{Node, eventually};

/// A row that has appeared, with its remedy.
pub struct Row {
    node: Node,
    pub remedy: String,
}

/// Waits for a row of the volume in `state`, whose detail or remedy holds `text`.
#[track_caller]
pub fn wait_for_row(node: &Node, id: &str, state: &str, text: &str) -> Row {
    let subject = format!("volume/{id}");
    eventually(&format!("{subject} is {state} with {text:?}"), || {
        let output = node.run("kubeboot status -o json");
        let status: serde_json::Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        for row in status["conditions"].as_array().into_iter().flatten() {
            let [detail, remedy] =
                ["detail", "remedy"].map(|field| row[field].as_str().unwrap_or_default());
            if row["subject"] == subject
                && row["state"] == state
                && (detail.contains(text) || remedy.contains(text))
            {
                return Ok(Row {
                    node: node.clone(),
                    remedy: remedy.to_owned(),
                });
            }
        }
        Err(output)
    })
}

impl Row {
    /// The command in the remedy that begins with `start`, to the end of its clause.
    #[track_caller]
    pub fn command(&self, start: &str) -> &str {
        let Some(position) = self.remedy.rfind(start) else {
            panic!("no {start:?} in the remedy: {}", self.remedy)
        };
        self.remedy[position..].split("; ").next().unwrap()
    }

    /// Types that command on the node. It is typed again if it met the agent in the middle of a
    /// look at the volume.
    #[track_caller]
    pub fn follow(&self, start: &str) {
        let attempt =
            || Some(self.node.run(self.command(start))).filter(|output| !output.says("busy"));
        eventually("the volume is not busy", attempt).expect_code(0);
    }

    /// Types a command that lists paths under /proc, and kills the processes that they belong to.
    #[track_caller]
    pub fn end_listed_processes(&self, start: &str) {
        // A process that ends meanwhile makes the command fail, which stops no operator.
        let listed = self
            .node
            .run(self.command(start))
            .expect_says("/proc/")
            .stdout;
        for path in listed.lines() {
            self.node
                .run(&format!("kill {}", path.split('/').nth(2).unwrap()));
        }
    }
}
