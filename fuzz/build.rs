/// The included modules declare their `invariants` under this flag.
fn main() {
    println!("cargo::rustc-cfg=fuzzing");
}
