//! The `channels` program.

fn main() -> std::process::ExitCode {
    channels::main()
}
