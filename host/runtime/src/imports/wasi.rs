//! WASI with nothing granted, so that components from other toolchains load.

use crate::instance::State;
use std::time::Duration;
use wasmtime::bail;
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::p2::DynPollable;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;
use wasmtime_wasi::{HostWallClock, WasiCtx, WasiCtxView, WasiView};

pub(crate) fn add_wasi(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    // WASI's own would let a plugin sleep in the host, where no deadline reaches it.
    monotonic_clock::add_to_linker::<_, HasSelf<_>>(linker.allow_shadowing(true), |state| state)
}

pub(crate) fn empty_wasi(has_clock: bool) -> WasiCtx {
    let mut wasi = WasiCtx::builder();
    if !has_clock {
        wasi.wall_clock(Stopped);
    }
    wasi.allow_tcp(false).allow_udp(false).max_random_size(1 << 20).build()
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

struct Stopped;

impl HostWallClock for Stopped {
    fn resolution(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }
}

impl monotonic_clock::Host for State {
    fn now(&mut self) -> wasmtime::Result<u64> {
        Ok(0)
    }

    fn resolution(&mut self) -> wasmtime::Result<u64> {
        Ok(1)
    }

    fn subscribe_instant(&mut self, _: u64) -> wasmtime::Result<Resource<DynPollable>> {
        self.subscribe_duration(0)
    }

    fn subscribe_duration(&mut self, _: u64) -> wasmtime::Result<Resource<DynPollable>> {
        bail!("it tried to sleep, which a plugin cannot")
    }
}
