//! The `sandbox-executor` program. It is all in the library's `cli` module.

fn main() -> std::process::ExitCode {
    sandbox_executor::main()
}
