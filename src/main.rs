//! The `kubeboot` program.

fn main() -> anyhow::Result<std::process::ExitCode> {
    kubeboot::main()
}
