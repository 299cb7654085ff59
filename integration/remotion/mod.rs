//! The real runtime image. These tests take the most time.

mod fonts;
mod footage;
mod preview;
mod remote_media;
mod render;
mod render_cli;
mod stock_tools;
mod studio;
mod template;
