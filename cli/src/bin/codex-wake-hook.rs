fn main() -> std::process::ExitCode {
    codex_wake::hook::main()
}
