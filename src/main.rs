fn main() -> std::process::ExitCode {
    tenon::main()
}
