//! The embedded folders can gain files, which the compiler would not notice.

fn main() {
    for folder in ["wit", "sdk/src", "sdk/fit", "sdk/python", "sdk/templates"] {
        println!("cargo::rerun-if-changed=../../{folder}");
    }
}
