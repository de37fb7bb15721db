//! What the host offers to plugins.

mod blocking;
mod files;
mod hardware;
mod job;
mod launch;
mod leftovers;
mod log;
mod outside;
mod programs;
mod run;
mod site;
mod wasi;

pub use job::JobHandle;
pub use leftovers::LastOfUser;
pub(crate) use wasi::{add_wasi, empty_wasi};

/// Implements the methods of a resource that only read it.
macro_rules! getters {
    ($type:ty, $value:ident { $($method:ident -> $answer:ty = $read:expr;)* }) => {
        $(fn $method(&mut self, handle: Resource<$type>) -> wasmtime::Result<$answer> {
            let $value = self.table.get(&handle)?;
            Ok($read)
        })*

        fn drop(&mut self, handle: Resource<$type>) -> wasmtime::Result<()> {
            self.table.delete(handle)?;
            Ok(())
        }
    };
}
use getters;
