//! What needs the kernel or the runtime of the emulated guest, which the scripts here set up.

mod gvisor;
mod quota;
