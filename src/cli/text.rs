//! Reading arguments and printing, as all subcommands do it.

use std::io::Write;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// A line on stdout. A reader that has left, as `head` does, is no error.
pub fn print(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Without the characters by which a sandbox's text could steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !"\n\t".contains(letter), "")
}

/// `NAME=value`, or `NAME` for its value here, which keeps a secret off the command line.
pub fn variable(text: &str) -> Result<(String, String), String> {
    let inherited = || Ok((text.into(), std::env::var(text).map_err(|_| "it is not set here")?));
    text.split_once('=')
        .map_or_else(inherited, |(name, value)| Ok((name.into(), value.into())))
}
