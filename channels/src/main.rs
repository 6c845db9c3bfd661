fn main() -> std::process::ExitCode {
    channels::main()
}
