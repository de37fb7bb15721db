//! The calls into libpmix and back, by the layouts of `pmix_common.h` and `pmix_server.h`.
#![allow(unsafe_code, reason = "libpmix is a C library")]

use super::host::{Event, Helper};
use super::{host_names, server_name};
use crate::{PmiError, spawn};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::net::SocketAddr;
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock, mpsc};
use std::{io, slice};

/// Names another libpmix than the system's.
pub const LIBRARY_VARIABLE: &str = "MUSTER_LIBPMIX";

type Status = c_int;
const SUCCESS: Status = 0;
const ERROR: Status = -1;
const NOT_SUPPORTED: Status = -47;
/// Done already, so that no callback follows.
const OPERATION_SUCCEEDED: Status = -157;
const RANK_WILDCARD: u32 = u32::MAX - 1;

const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT16: u16 = 13;
const UINT32: u16 = 14;
const INFO: u16 = 24;
const DATA_ARRAY: u16 = 39;
const PROC_RANK: u16 = 40;

#[repr(C)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
union Data {
    flag: bool,
    u16: u16,
    u32: u32,
    pointer: *const c_void,
    largest: [usize; 3],
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

#[repr(C)]
struct DataArray {
    kind: u16,
    length: usize,
    items: *const Info,
}

type Done = Option<unsafe extern "C" fn(Status, *mut c_void)>;
type Release = unsafe extern "C" fn(*mut c_void);
type Gathered = unsafe extern "C" fn(Status, *const c_char, usize, *mut c_void, Release, *mut c_void);

#[repr(C)]
struct Module {
    connected: unsafe extern "C" fn(*const Proc, *mut c_void, Done, *mut c_void) -> Status,
    finalized: unsafe extern "C" fn(*const Proc, *mut c_void, Done, *mut c_void) -> Status,
    abort: unsafe extern "C" fn(
        *const Proc,
        *mut c_void,
        c_int,
        *const c_char,
        *const Proc,
        usize,
        Done,
        *mut c_void,
    ) -> Status,
    fence: unsafe extern "C" fn(
        *const Proc,
        usize,
        *const Info,
        usize,
        *const c_char,
        usize,
        Gathered,
        *mut c_void,
    ) -> Status,
    /// What is not served, with room for what later versions add.
    others: [usize; 60],
}

static MODULE: Module = Module { connected, finalized, abort, fence, others: [0; 60] };

/// What a node gives to a fence, and whom to tell when it is over.
struct Fence(Vec<u8>, Gathered, usize);

/// libpmix's callbacks carry no state of ours.
static HOST: OnceLock<(Arc<Helper>, mpsc::Sender<Fence>)> = OnceLock::new();

fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().filter(|_| at < N - 1).unwrap_or(0))
}

// What these point to is leaked: it is needed once, in a process that lasts as long as its step.
impl Info {
    fn new(key: &str, kind: u16, data: Data) -> Self {
        Self { key: padded(key), flags: 0, value: Value { kind, data } }
    }

    fn number(key: &str, number: u32) -> Self {
        Self::new(key, UINT32, Data { u32: number })
    }

    fn rank(key: &str, rank: u32) -> Self {
        Self::new(key, PROC_RANK, Data { u32: rank })
    }

    fn text(key: &str, text: &str) -> Self {
        Self::new(key, STRING, Data { pointer: c_text(text).into_raw().cast() })
    }

    fn list(key: &str, items: Vec<Self>) -> Self {
        let array = DataArray { kind: INFO, length: items.len(), items: items.leak().as_ptr() };
        Self::new(key, DATA_ARRAY, Data { pointer: Box::into_raw(Box::new(array)).cast() })
    }
}

fn c_text(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

fn check(call: &'static str, status: Status) -> Result<(), PmiError> {
    if matches!(status, SUCCESS | OPERATION_SUCCEEDED) {
        Ok(())
    } else {
        Err(PmiError::Pmix { call, status })
    }
}

fn joined(numbers: &[u32]) -> String {
    numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

/// Starts the server with the step's tasks registered, and gives the address where it listens.
pub fn start(helper: Arc<Helper>) -> Result<SocketAddr, PmiError> {
    let (world, names) = (&helper.world, host_names(&helper.world));
    let missing = |error: libloading::Error| PmiError::NoLibrary {
        node: world.nodes[world.here].0.clone(),
        cause: error.to_string(),
    };
    let path = std::env::var_os(LIBRARY_VARIABLE).unwrap_or("libpmix.so.2".into());
    // SAFETY: it is loaded as the job's own user. Its plugins look for its symbols, hence GLOBAL,
    // and it is never unloaded.
    let library = unsafe {
        libloading::os::unix::Library::open(
            Some(path),
            libloading::os::unix::RTLD_NOW | libloading::os::unix::RTLD_GLOBAL,
        )
    };
    let library = &*Box::leak(Box::new(library.map_err(missing)?));
    macro_rules! call {
        ($name:literal, ($($argument:expr => $type:ty),*)) => {{
            // SAFETY: the signature is the header's, every pointer is to memory that outlives the
            // call, and with no callback the call blocks until it is done.
            let status = unsafe { library.get::<unsafe extern "C" fn($($type),*) -> Status>($name.as_bytes()).map_err(missing)?($($argument),*) };
            check($name, status)?
        }};
    }

    let (fences, waiting) = mpsc::channel();
    HOST.set((helper.clone(), fences))
        .map_err(|_| io::Error::other("this process has a PMIx server already"))?;
    let gatherer = helper.clone();
    spawn(move || waiting.into_iter().for_each(|fence| gather(&gatherer, fence)))?;

    let (dir, size, local) = (world.dir.display().to_string(), world.size(), world.local_ranks());
    let settings = [
        Info::text("pmix.srvr.tmpdir", &dir),
        Info::text("pmix.sys.tmpdir", &dir),
        Info::text("pmix.srv.nspace", &server_name(world)),
        Info::rank("pmix.srv.rank", world.here as u32),
        Info::text("pmix.hname", &names[world.here]),
        Info::new("pmix.fqdn", BOOL, Data { flag: true }),
        Info::text("pmix.gds.mod", "hash"),
    ];
    call!("PMIx_server_init", (&MODULE => *const Module, settings.as_ptr() => *const Info, settings.len() => usize));

    let (mut node_map, mut rank_map) = (null(), null());
    let (nodes, ranks) = (
        c_text(&names.join(",")),
        c_text(&world.nodes.iter().map(|(_, ranks)| joined(ranks)).collect::<Vec<_>>().join(";")),
    );
    call!("PMIx_generate_regex", (nodes.as_ptr() => *const c_char, &mut node_map => *mut *const c_void));
    call!("PMIx_generate_ppn", (ranks.as_ptr() => *const c_char, &mut rank_map => *mut *const c_void));
    let mut job = vec![
        Info::text("pmix.jobid", &world.name),
        Info::new("pmix.nmap", STRING, Data { pointer: node_map }),
        Info::new("pmix.pmap", STRING, Data { pointer: rank_map }),
        Info::number("pmix.job.napps", 1),
        Info::text("pmix.tmpdir", &dir),
        Info::text("pmix.nsdir", &dir),
        Info::new("pmix.tdir.rmclean", BOOL, Data { flag: true }),
    ];
    job.extend(["pmix.univ.size", "pmix.job.size", "pmix.max.size"].map(|key| Info::number(key, size)));
    for (node, (_, ranks)) in (0..).zip(&world.nodes) {
        job.extend((0..).zip(ranks).map(|(place, &rank)| {
            let mut facts =
                Vec::from(["pmix.rank", "pmix.grank", "pmix.apprank"].map(|key| Info::rank(key, rank)));
            facts.extend(["pmix.lrank", "pmix.nrank"].map(|key| Info::new(key, UINT16, Data { u16: place })));
            facts.extend([Info::number("pmix.appnum", 0), Info::number("pmix.nodeid", node)]);
            Info::list("pmix.pdata", facts)
        }));
    }
    let process = |rank| Proc { namespace: padded(&world.name), rank };
    let whole = process(RANK_WILDCARD);
    call!("PMIx_server_register_nspace", (whole.namespace.as_ptr() => *const u8, local.len() as c_int => c_int, job.as_ptr() => *const Info, job.len() => usize, None => Done, null_mut() => *mut c_void));
    let (uid, gid) = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
    for task in local.iter().map(|&rank| process(rank)) {
        call!("PMIx_server_register_client", (&task => *const Proc, uid => u32, gid => u32, null_mut() => *mut c_void, None => Done, null_mut() => *mut c_void));
    }

    // The only public way to the address is the environment that it would give a task.
    let (mut variables, first) = (null(), process(local.first().copied().unwrap_or(0)));
    call!("PMIx_server_setup_fork", (&first => *const Proc, &mut variables => *mut *const *const c_char));
    // SAFETY: after success it is an array of C strings that ends with a null.
    let variables = (0..)
        .map_while(|at| unsafe { variables.add(at).as_ref()?.as_ref().map(|text| CStr::from_ptr(text)) });
    let address = variables
        .filter_map(|variable| variable.to_str().ok()?.split_once(";tcp4://")?.1.parse().ok())
        .next();
    Ok(address.ok_or_else(|| io::Error::other("libpmix does not listen on IPv4"))?)
}

fn gather(helper: &Helper, Fence(ours, gathered, context): Fence) {
    unsafe extern "C" fn release(all: *mut c_void) {
        // SAFETY: it is the box from below, and libpmix releases it once.
        drop(unsafe { Box::from_raw(all.cast::<Vec<u8>>()) });
    }

    let (status, all) = helper.gather(ours).map_or((ERROR, Vec::new()), |all| (SUCCESS, all));
    let (bytes, length) = (all.as_ptr().cast(), all.len());
    // SAFETY: the callback and its context came together from libpmix, which lets any thread call
    // it, and the bytes last until it calls `release`.
    unsafe {
        gathered(status, bytes, length, context as *mut c_void, release, Box::into_raw(Box::new(all)).cast())
    }
}

/// # Safety
/// `task` is null, or points to a process.
unsafe fn tell(task: *const Proc, event: impl FnOnce(u32) -> Event) -> Status {
    // SAFETY: as above.
    let found = HOST.get().zip(unsafe { task.as_ref() });
    found
        .and_then(|((helper, _), task)| helper.tell(&event(task.rank)).ok())
        .map_or(ERROR, |()| OPERATION_SUCCEEDED)
}

unsafe extern "C" fn connected(task: *const Proc, _: *mut c_void, _: Done, _: *mut c_void) -> Status {
    // SAFETY: libpmix passes the process that connected.
    unsafe { tell(task, |rank| Event::Joined(rank, true)) }
}

unsafe extern "C" fn finalized(task: *const Proc, _: *mut c_void, _: Done, _: *mut c_void) -> Status {
    // SAFETY: libpmix passes the process that finalized.
    unsafe { tell(task, |rank| Event::Joined(rank, false)) }
}

unsafe extern "C" fn abort(
    task: *const Proc,
    _: *mut c_void,
    status: c_int,
    _: *const c_char,
    _: *const Proc,
    _: usize,
    done: Done,
    context: *mut c_void,
) -> Status {
    // SAFETY: libpmix passes the process that aborted, and a callback with its context.
    unsafe {
        tell(task, |rank| Event::Abort(status, format!("rank {rank} called MPI_Abort")));
        done.inspect(|done| done(SUCCESS, context));
    }
    SUCCESS
}

unsafe extern "C" fn fence(
    tasks: *const Proc,
    count: usize,
    _: *const Info,
    _: usize,
    data: *const c_char,
    length: usize,
    gathered: Gathered,
    context: *mut c_void,
) -> Status {
    let Some((helper, fences)) = HOST.get() else { return ERROR };
    // SAFETY: libpmix passes that many processes and bytes, or null for none.
    let (tasks, data) = unsafe {
        (
            if tasks.is_null() { &[] } else { slice::from_raw_parts(tasks, count) },
            if data.is_null() { &[] } else { slice::from_raw_parts(data.cast::<u8>(), length) },
        )
    };
    // An exchange takes every node, so a fence of only some ranks would wait for ever.
    if !tasks.iter().any(|task| task.rank == RANK_WILDCARD) && tasks.len() != helper.world.size() as usize {
        return NOT_SUPPORTED;
    }
    fences.send(Fence(data.to_vec(), gathered, context as usize)).map_or(ERROR, |()| SUCCESS)
}
