//! Makes sled's own writes durable.
//!
//! sled writes out each full buffer unasked, calls `sync_file_range`, and then reuses the segments that the
//! buffer has replaced. That call reaches neither the file system's journal nor the disk's cache, so a power
//! cut could keep a reused segment and lose its replacement. sled has no setting for this. A program's own
//! symbol comes before the C library's, though, and nothing else in Muster makes that call.

use std::ffi::{c_int, c_uint};

// SAFETY: the signature is the C library's, and this promises all that its function does.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn sync_file_range(file: c_int, _offset: i64, _bytes: i64, _flags: c_uint) -> c_int {
    // SAFETY: it takes any number, and touches no memory.
    unsafe { libc::fdatasync(file) }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    #[test]
    #[allow(unsafe_code)]
    fn the_call_that_sled_makes_ends_up_here() {
        let file = tempfile::tempfile().unwrap();
        // SAFETY: it touches no memory. The kernel's would refuse a negative offset.
        assert_eq!(unsafe { libc::sync_file_range(file.as_raw_fd(), -1, 0, 0) }, 0);
    }
}
