//! Messages for the host's log.

use crate::bindings::host::log::{Level, write};

pub fn info(message: &str) {
    write(Level::Info, message);
}

pub fn warn(message: &str) {
    write(Level::Warn, message);
}
