//! `kubeboot support-bundle`. Each part is collected by itself, so that none can spoil the others.

use std::{path::Path, time::Duration};

use anyhow::{Context as _, Result, anyhow, bail};
use jiff::Timestamp;
use nix::sys::utsname::uname;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Context, DONE,
    args::{Cli, Output},
    checks, etcd,
    output::{self, FORMAT_VERSION, print},
    reader::new_file,
    status::Source,
};
use crate::{
    app,
    host::{Host, HostWriter, PRIVATE, blocking},
    model::{HostPath, join},
    reconcile::Change,
    status::{
        bundle::{Bundle, Redactor, censor_config, pod_logs, unit_log},
        shared_settings,
    },
};

/// For each part. They are collected side by side.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// These are read only to learn what to mask.
const SECRET_FILES: [&str; 3] = [
    "/etc/kubeboot/credentials",
    "/etc/default/kubeboot",
    "/etc/kubernetes/cloud.config",
];
const TOOL_VERSIONS: [(&str, &str); 3] = [
    ("kubelet", "--version"),
    ("kubeadm", "version"),
    ("containerd", "--version"),
];

/// The config file that the command line names, and why the settings are not from it, if they are not.
pub struct Config<'a> {
    pub path: Option<&'a Path>,
    pub problem: Option<String>,
}

/// Writes the bundle. What cannot be collected is listed, and is no failure.
pub async fn write(context: &Context, file: &Path, config: Config<'_>) -> Result<u8> {
    let path = new_file(context, file)?;
    let bundle = collect(context, config).await;
    if !context.dry_run {
        let archive = bundle.pack(Timestamp::now())?;
        HostWriter::new(context.host.clone()).write(&path, &archive, PRIVATE)?;
    }
    let names = bundle.names();
    let reason = format!("{} files, with secrets masked", names.len());
    let change = Change::new("write", format!("write {path}"), reason)
        .then("read it before you share it: it has names and addresses");
    if context.output == Output::Json {
        print(json!({
            "formatVersion": FORMAT_VERSION,
            "dryRun": context.dry_run,
            "actions": [change],
            "files": names,
            "missing": bundle.missing,
        }));
        return Ok(DONE);
    }
    for missing in &bundle.missing {
        let (name, reason) = (&missing.name, &missing.reason);
        print(format_args!("not collected: {name}: {reason}"));
    }
    output::changes(context.output, context.dry_run, &[change]);
    Ok(DONE)
}

async fn collect(context: &Context, config: Config<'_>) -> Bundle {
    let mut redactor = known_secrets(context);
    let config_text = censored_config(&context.host, config.path, &mut redactor);
    let problem = config.problem.as_deref();
    let (status, cluster, members, plan, doctor, history, versions, unit, pods) = tokio::join!(
        in_time(async { Ok(Source::own_agent(context)?.look(context).await?.json) }),
        with_settings(problem, cluster_status(context)),
        with_settings(problem, members(context)),
        with_settings(problem, plan(context)),
        with_settings(problem, doctor(context)),
        on_host(context, checks::history_document),
        on_host(context, versions),
        on_host(context, unit_log),
        on_host(context, pod_logs),
    );
    let settings = match problem {
        Some(problem) => Err(anyhow!("{problem}")),
        None => Ok(json!(shared_settings(&context.settings))),
    };

    let mut bundle = Bundle::new(redactor);
    bundle.add_json("versions.json", versions);
    bundle.add_text("config.yaml", config_text);
    bundle.add_json("settings.json", settings);
    bundle.add_json("status.json", status);
    bundle.add_json("cluster-status.json", cluster);
    bundle.add_json("etcd-members.json", members);
    bundle.add_json("plan.json", plan);
    bundle.add_json("doctor.json", doctor);
    bundle.add_json("history.json", history);
    bundle.add_text("logs/kubeboot.log", unit);
    match pods {
        Ok(logs) => {
            for (name, text) in logs {
                bundle.add_text(&format!("logs/pods/{name}"), text);
            }
        }
        Err(error) => bundle.add_text("logs/pods", Err(error)),
    }
    bundle
}

async fn in_time<T>(part: impl Future<Output = Result<T>>) -> Result<T> {
    let result = timeout(TIME_LIMIT, Box::pin(part)).await.ok();
    result.with_context(|| format!("it took over {} s", TIME_LIMIT.as_secs()))?
}

/// With the defaults in place of a broken config file, such a part would mislead.
async fn with_settings(
    problem: Option<&str>,
    part: impl Future<Output = Result<Value>>,
) -> Result<Value> {
    if problem.is_some() {
        bail!("it needs valid settings");
    }
    in_time(part).await
}

async fn on_host<T: Send + 'static>(context: &Context, read: fn(&Host) -> Result<T>) -> Result<T> {
    let host = context.host.clone();
    in_time(blocking(move || read(&host))).await
}

fn known_secrets(context: &Context) -> Redactor {
    let mut redactor = Redactor::default();
    for (name, value) in std::env::vars_os() {
        redactor.learn_variables(&format!("{}={}", name.display(), value.display()));
    }
    let usual = SECRET_FILES.map(HostPath::new);
    for path in usual.iter().chain(&context.settings.credentials_file) {
        if let Ok(Some(text)) = context.host.read_text(path) {
            redactor.learn_variables(&text);
        }
    }
    redactor
}

fn censored_config(host: &Host, path: Option<&Path>, redactor: &mut Redactor) -> Result<String> {
    let file = app::read_config(host, path)?.context("there is none")?;
    let command = Cli::definition();
    // protokube's flags are hidden, and one of them is a secret.
    let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
    let settings: Vec<_> = flags.map(|flag| flag.get_id().to_string()).collect();
    // Broken settings do not say where the credentials are.
    for line in file.text.lines() {
        if let Some(value) = line.strip_prefix("credentialsFile:")
            && let Some(word) = value.split_whitespace().next()
            && let Ok(path) = word.trim_matches(['"', '\'']).parse()
            && let Ok(Some(text)) = host.read_text(&path)
        {
            redactor.learn_variables(&text);
        }
    }
    Ok(censor_config(&file.text, &settings, redactor))
}

async fn cluster_status(context: &Context) -> Result<Value> {
    Ok(Source::Masters(None).look(context).await?.json)
}

async fn members(context: &Context) -> Result<Value> {
    Ok(json!(etcd::list_members(context, None).await?))
}

/// Without the diffs, which quote the operator's own files and objects.
async fn plan(context: &Context) -> Result<Value> {
    let mut report = app::plan(&context.settings, &context.host).await;
    for action in &mut report.actions {
        action.change.diff = None;
    }
    Ok(report.to_json())
}

async fn doctor(context: &Context) -> Result<Value> {
    Ok(checks::checks_document(&checks::examine(context).await?))
}

fn versions(host: &Host) -> Result<Value> {
    let system = uname()?;
    let kernel = [system.release(), system.machine()].map(|part| part.display());
    let os_release = host.read_text(&HostPath::new("/etc/os-release"));
    let os_release = os_release.ok().flatten().unwrap_or_default();
    let os = os_release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="));
    let mut versions = json!({
        "kubeboot": env!("CARGO_PKG_VERSION"),
        "kernel": join(kernel, " "),
        "os": os.map(|name| name.trim_matches('"')),
    });
    for (tool, argument) in TOOL_VERSIONS {
        let output = host.query(tool, &[argument]);
        versions[tool] = match output.and_then(|output| output.expect(&[0])) {
            Ok(output) => output.stdout.trim().into(),
            Err(error) => format!("{error:#}").into(),
        };
    }
    Ok(versions)
}
