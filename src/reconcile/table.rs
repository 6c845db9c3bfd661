//! The text tables that commands print.

/// A line for each row, in columns as wide as their widest cell.
pub fn table(rows: &[Vec<String>]) -> String {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for (width, cell) in widths.iter().zip(row) {
            line += &format!("{cell:width$}  ");
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

/// One row of a [`table`].
pub fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::{Assessment, Finding, Report, Subject};

    #[test]
    fn columns_line_up_and_no_line_ends_in_a_space() {
        let rows = [row(["A", "B", "C"]), row(["née", "x", ""])];
        assert_eq!(table(&rows), "A    B  C\nnée  x\n");
    }

    #[test]
    fn a_report_has_room_for_any_state_and_puts_a_remedy_below_its_finding() {
        let finding = Finding::new(&Subject::Dns, Assessment::failed("mend it"), "it broke");
        let expected = [
            "SUBJECT  STATE    DETAIL\n",
            "dns      failed   it broke\n",
            "                  mend it\n",
        ];
        assert_eq!(
            Report::from_findings(vec![finding]).table(),
            expected.concat()
        );
    }
}
