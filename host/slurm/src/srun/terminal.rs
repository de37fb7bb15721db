//! The user's terminal, while a task has one of its own.

use muster_step::{Keyboard, WindowSize};
use nix::sys::termios::{InputFlags, SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use std::io::stdin;

/// None if the input is not a terminal.
#[allow(unsafe_code)]
pub fn size() -> Option<WindowSize> {
    let mut size = nix::libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: it writes only to `size`.
    let is_terminal =
        unsafe { nix::libc::ioctl(nix::libc::STDIN_FILENO, nix::libc::TIOCGWINSZ, &mut size) } == 0;
    is_terminal.then_some(WindowSize { rows: size.ws_row, columns: size.ws_col })
}

pub fn keyboard() -> Option<Keyboard> {
    let modes = tcgetattr(stdin()).ok()?;
    Some(Keyboard {
        keys: modes.control_chars.into(),
        is_utf8: modes.input_flags.contains(InputFlags::IUTF8),
    })
}

/// Every key goes to the task, Ctrl-C and Ctrl-Z too, until this is dropped.
pub struct Raw(Termios);

impl Raw {
    pub fn enter() -> Option<Self> {
        let before = tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(stdin(), SetArg::TCSADRAIN, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), SetArg::TCSADRAIN, &self.0);
    }
}
