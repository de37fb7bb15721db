//! Compiling the built-in plugins is most of what a short test costs, so later clusters get a copy of the first one's.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Each file, by its path within a cache.
static FILES: OnceLock<Vec<(PathBuf, Vec<u8>)>> = OnceLock::new();

pub fn remember(cache: &Path) {
    let within = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    FILES.get_or_init(|| {
        let paths = within(cache).flat_map(|folder| within(&folder));
        let whole = paths.filter(|path| path.extension().is_some_and(|it| it == "cwasm"));
        whole.map(|path| (path.strip_prefix(cache).unwrap().into(), fs::read(&path).unwrap())).collect()
    });
}

pub fn provide(cache: &Path) {
    for (name, bytes) in FILES.get().into_iter().flatten() {
        let path = cache.join(name);
        fs::create_dir_all(cache).unwrap();
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap()).unwrap();
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)
            .unwrap()
            .write_all(bytes)
            .unwrap();
    }
}
