//! Links the client so that it starts quickly, since starting is most of what `sbatch` costs.

fn main() {
    // At a fixed address it needs no relocating. It has no privilege for ASLR to guard.
    println!("cargo::rustc-link-arg-bin=muster=-no-pie");
    // The unwinder comes from the archive, so that libgcc_s is not loaded.
    println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
}
