//! Man pages and shell completions, for whoever builds a package.

use std::path::Path;

use anyhow::Result;
use clap::Command;
use clap_complete::{Generator, Shell};

use super::{
    DONE,
    args::{Cli, host_directory},
};
use crate::{
    host::{Host, HostWriter, PUBLIC},
    model::HostPath,
};

/// What the agent's page says beyond its command line.
const AGENT_SECTIONS: &str = include_str!("manual_sections.roff");

/// Writes those of both programs into `share`, laid out as in /usr/share.
pub fn write(host: Host, share: &Path) -> Result<u8> {
    let writer = HostWriter::new(host);
    let share = host_directory(share)?;
    for mut program in [Cli::definition(), channels::command()] {
        let name = program.get_name().to_owned();
        program = program.bin_name(&name).disable_help_subcommand(true);
        program.build();
        let places = [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Zsh, format!("zsh/vendor-completions/_{name}")),
            (
                Shell::Fish,
                format!("fish/vendor_completions.d/{name}.fish"),
            ),
        ];
        for (shell, path) in places {
            let mut script = Vec::new();
            shell.try_generate(&program, &mut script)?;
            writer.write(&share.join(path), &script, PUBLIC)?;
        }
        write_pages(&writer, &share.join("man/man1"), &program)?;
    }
    Ok(DONE)
}

fn write_pages(writer: &HostWriter, directory: &HostPath, command: &Command) -> Result<()> {
    let page = clap_mangen::Man::new(command.clone());
    let mut text = Vec::new();
    page.render(&mut text)?;
    if page.get_filename() == "kubeboot.1" {
        text.extend(AGENT_SECTIONS.as_bytes());
    }
    writer.write(&directory.join(page.get_filename()), &text, PUBLIC)?;
    for inner in command.get_subcommands() {
        if !inner.is_hide_set() {
            write_pages(writer, directory, inner)?;
        }
    }
    Ok(())
}
