fn main() -> std::process::ExitCode {
    codex_wake::connector::main()
}
