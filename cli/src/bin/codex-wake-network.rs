fn main() -> std::process::ExitCode {
    codex_wake::network::main()
}
