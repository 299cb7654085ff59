//! A terminal on this machine, with a program on it.

use rustix::{
    pty::{self, OpenptFlags},
    termios::{self, LocalModes, Winsize},
};
use std::{
    fs::File,
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command},
    sync::mpsc::{Receiver, channel},
    time::Duration,
};

pub struct Terminal {
    pub child: Child,
    master: File,
    /// It stays open, so that the terminal's settings can be read after the program has ended.
    device: File,
    output_rx: Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    /// It has 100 columns and 30 rows.
    pub fn start(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        let device = File::from(pty::ioctl_tiocgptpeer(&master, flags).unwrap());
        set_size(&master, 100, 30);
        let copy = || device.try_clone().unwrap();
        command.stdin(copy()).stdout(copy()).stderr(copy());
        let take_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: the function makes only system calls.
        let child = unsafe { command.pre_exec(take_terminal) }.spawn().unwrap();

        let (output_tx, output_rx) = channel();
        let mut reader = master.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut buffer)
                && output_tx.send(buffer[..count].to_vec()).is_ok()
            {}
        });
        Self {
            child,
            master,
            device,
            output_rx,
            unread: String::new(),
        }
    }

    pub fn type_keys(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Reads past the next place where this text is shown.
    #[track_caller]
    pub fn expect(&mut self, wanted: &str) {
        loop {
            if let Some((_, rest)) = self.unread.split_once(wanted) {
                self.unread = rest.into();
                return;
            }
            match self.output_rx.recv_timeout(Duration::from_secs(120)) {
                Ok(bytes) => self.unread += &String::from_utf8_lossy(&bytes),
                Err(_) => panic!("{wanted:?} was not shown, but {:?}", self.unread),
            }
        }
    }

    pub fn resize(&self, cols: u16, rows: u16) {
        set_size(&self.master, cols, rows);
    }

    pub fn is_raw(&self) -> bool {
        let modes = termios::tcgetattr(&self.device).unwrap().local_modes;
        !modes.contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG)
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        super::wait_for("the program to end", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn set_size(master: &File, cols: u16, rows: u16) {
    let size = Winsize {
        ws_col: cols,
        ws_row: rows,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    termios::tcsetwinsize(master, size).unwrap();
}
