//! Running the host's kubeadm. Calls on [`Kubeadm`] block.

use std::fs::File;

use anyhow::{Context, Result, bail};

use super::{
    actions::Invocation,
    files::kubelet_is_final,
    keys::{self, Keys, Pair, Role},
    paths,
    progress::Phase,
};
use crate::{
    host::{Host, HostWriter, PRIVATE, PUBLIC, blocking},
    model::{HostPath, KubernetesVersion, join},
};

const PROGRAM: &str = "kubeadm";

pub async fn version(host: &Host) -> Result<KubernetesVersion> {
    let host = host.clone();
    let output = blocking(move || host.query(PROGRAM, &["version", "-o", "short"])).await?;
    let text = output.expect(&[0])?.stdout;
    text.parse().map_err(anyhow::Error::msg)
}

/// The sole right to run kubeadm on this host.
pub struct Kubeadm {
    writer: HostWriter,
    invocation: Invocation,
    lock: File,
}

impl Kubeadm {
    /// Waits for any kubeadm that an earlier agent has left running.
    pub async fn acquire(writer: &HostWriter, invocation: &Invocation) -> Result<Self> {
        let path = HostPath::new(paths::LOCK);
        let holder = "a kubeadm that an earlier agent started";
        Ok(Self {
            writer: writer.clone(),
            invocation: invocation.clone(),
            lock: writer.wait_for_lock(&path, holder).await?,
        })
    }

    /// Gives all three pairs. Those that exist are kept.
    pub fn make_keys(&self, existing: &Keys) -> Result<Keys> {
        self.in_staging(existing, |staging| self.read_keys(staging))
    }

    fn read_keys(&self, directory: &HostPath) -> Result<Keys> {
        let mut found = Keys::new();
        for role in Role::ALL {
            let [public, private] = role.files(directory);
            let pair = Pair {
                public: self.read(&public)?,
                private: self.read(&private)?,
            };
            found.insert(role, pair);
        }
        keys::check(&found)?;
        Ok(found)
    }

    pub fn run_phase(&self, phase: &Phase) -> Result<()> {
        match phase {
            Phase::Certificates => self.issue_certificates(),
            Phase::Manifests => self.init_phase(&["control-plane", "all"]),
            Phase::Kubelet => self.init_phase(&["kubelet-start"]),
            Phase::UpgradeCluster { to } => self.upgrade(&["apply", &to.to_string(), "--yes"]),
            Phase::UpgradeNode { .. } => self.upgrade(&["node"]),
        }
    }

    /// Runs a phase of `kubeadm init` with all its sub-phases, unless one is named after a space.
    pub fn run_online(&self, phase: &str) -> Result<()> {
        match phase {
            "bootstrap-token" => self.init_phase(&[phase, "--skip-token-print"]),
            // Run as a phase, `addon all` would install those that are disabled too.
            "addon" => {
                for addon in self.invocation.config.addons() {
                    self.init_phase(&[phase, addon])?;
                }
                Ok(())
            }
            _ => {
                let (phase, part) = phase.split_once(' ').unwrap_or((phase, "all"));
                self.init_phase(&[phase, part])
            }
        }
    }

    fn init_phase(&self, words: &[&str]) -> Result<()> {
        let config = HostPath::new(paths::CONFIG);
        self.write_config(&config, &HostPath::new(paths::PKI))?;
        self.run(&[&["init", "phase"], words].concat(), &config)
    }

    fn upgrade(&self, words: &[&str]) -> Result<()> {
        let config = HostPath::new(paths::STAGING).join("upgrade.yaml");
        let text = self.invocation.config.upgrade_file()?;
        self.writer.write(&config, text.as_bytes(), PRIVATE)?;
        self.run(&[&["upgrade"], words].concat(), &config)
    }

    /// Nothing that is in use changes until kubeadm has made all of it.
    fn issue_certificates(&self) -> Result<()> {
        let keys = self.read_keys(&HostPath::new(paths::PKI))?;
        self.in_staging(&keys, |staging| {
            let directory = format!("--kubeconfig-dir={staging}");
            let words = ["init", "phase", "kubeconfig", "all", &directory];
            self.run(&words, &staged_config())?;
            self.install_from(staging)
        })
    }

    fn install_from(&self, staging: &HostPath) -> Result<()> {
        let mut files = Vec::new();
        for stem in paths::LEAVES {
            files.push((paths::PKI, format!("{stem}.key"), PRIVATE));
            files.push((paths::PKI, format!("{stem}.crt"), PUBLIC));
        }
        for name in paths::KUBECONFIGS {
            files.push((paths::KUBERNETES, name.to_owned(), PRIVATE));
        }
        if !kubelet_is_final(self.writer.host())? {
            files.push((paths::KUBERNETES, "kubelet.conf".to_owned(), PRIVATE));
        }
        for (directory, name, mode) in files {
            let text = self.read(&staging.join(&name))?;
            let target = HostPath::new(directory).join(name);
            self.writer.write(&target, text.as_bytes(), mode)?;
        }
        Ok(())
    }

    /// Has kubeadm complete `keys` and issue its certificates in an empty directory, which `work`
    /// may read.
    fn in_staging<T>(&self, keys: &Keys, work: impl FnOnce(&HostPath) -> Result<T>) -> Result<T> {
        let staging = HostPath::new(paths::STAGING);
        self.writer.remove_tree(&staging)?;
        self.writer.create_directory(&staging, 0o700)?;
        let result = self.fill(&staging, keys).and_then(|()| work(&staging));
        self.writer.remove_tree(&staging)?;
        result
    }

    fn fill(&self, staging: &HostPath, keys: &Keys) -> Result<()> {
        for (role, pair) in keys {
            let [public, private] = role.files(staging);
            self.writer.write(&public, pair.public.as_bytes(), PUBLIC)?;
            self.writer
                .write(&private, pair.private.as_bytes(), PRIVATE)?;
        }
        self.write_config(&staged_config(), staging)?;
        self.run(&["init", "phase", "certs", "all"], &staged_config())
    }

    /// The file is private, since it may hold a token.
    fn write_config(&self, path: &HostPath, pki: &HostPath) -> Result<()> {
        let Invocation { config, version } = &self.invocation;
        let text = config.init_file(version, pki)?;
        self.writer.write(path, text.as_bytes(), PRIVATE)
    }

    fn run(&self, words: &[&str], config: &HostPath) -> Result<()> {
        let arguments = [words, &["--config", config.as_str()]].concat();
        let output = self.writer.run_holding(&self.lock, PROGRAM, &arguments)?;
        if output.code != Some(0)
            && let Some(cause) = cause_in(&output.stderr)
        {
            bail!("{cause:.600}");
        }
        output.expect(&[0]).map(drop)
    }

    fn read(&self, path: &HostPath) -> Result<String> {
        let text = self.writer.host().read_text(path)?;
        text.with_context(|| format!("{path} does not exist"))
    }
}

/// kubeadm's error, without the warnings before it and the advice on stack traces after it.
fn cause_in(stderr: &str) -> Option<String> {
    let is_error = |line: &str| line.starts_with("error") || line.contains("[ERROR ");
    let from_error = stderr.lines().skip_while(|line| !is_error(line));
    let lines = from_error.take_while(|line| !line.starts_with("To see the stack trace"));
    let cause = join(lines.map(str::trim), " ");
    (!cause.is_empty()).then_some(cause)
}

fn staged_config() -> HostPath {
    HostPath::new(paths::STAGING).join("kubeadm.yaml")
}
