//! Reading the kernel's files.

use muster_model::PciSlot;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// The folder that holds `sys`, `proc` and `dev`.
#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Root {
    /// `/`, unless `MUSTER_SYSROOT` names a copy of some machine's files.
    pub fn from_env() -> Self {
        Self::at(std::env::var_os("MUSTER_SYSROOT").unwrap_or("/".into()))
    }

    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub(crate) fn is_this_machine(&self) -> bool {
        self.0 == Path::new("/")
    }

    pub(crate) fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.path(path)).ok()?).trim().to_owned())
    }

    pub(crate) fn number<T: FromStr>(&self, path: impl AsRef<Path>) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    /// A folder's entries, with `mlx5_2` before `mlx5_10`.
    pub(crate) fn names(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<String> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort_by(|a, b| muster_model::hostlist::compare(a, b));
        names
    }

    /// The numbers of a folder's entries such as `cpu12`.
    pub(crate) fn numbered(&self, folder: impl AsRef<Path>, prefix: &str) -> Vec<u32> {
        self.names(folder).iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect()
    }

    pub(crate) fn slot(&self, address: &str) -> PciSlot {
        PciSlot { address: address.into(), ..self.slot_behind(&format!("/sys/bus/pci/devices/{address}")) }
    }

    /// Of the device that a link in sysfs leads to.
    pub(crate) fn slot_behind(&self, link: &str) -> PciSlot {
        let real = |path| fs::canonicalize(self.path(path)).ok();
        let within = || Some(real(link)?.strip_prefix(real("/sys/devices")?).ok()?.to_str()?.to_owned());
        let path = within().unwrap_or_default();
        // The kernel writes -1 where it does not know.
        let numa_node = self.number(format!("{link}/numa_node"));
        PciSlot { address: path.rsplit('/').next().unwrap_or_default().into(), path, numa_node }
    }
}

/// The figure on a line such as `MemTotal:  1024 kB`.
pub fn kib_in(path: impl AsRef<Path>, key: &str) -> Option<u64> {
    value_of(&String::from_utf8_lossy(&fs::read(path).ok()?), &format!("{key}:"))
}

/// The word that follows the word `key`.
pub(crate) fn value_of<T: FromStr>(text: &str, key: &str) -> Option<T> {
    text.split_whitespace().skip_while(|word| *word != key).nth(1)?.parse().ok()
}

#[cfg(test)]
pub(crate) fn sample(files: &[(impl AsRef<str>, impl AsRef<str>)]) -> (tempfile::TempDir, Root) {
    let folder = tempfile::tempdir().unwrap();
    let root = Root::at(folder.path());
    for (path, text) in files {
        let path = root.path(path.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{}\n", text.as_ref())).unwrap();
    }
    (folder, root)
}
