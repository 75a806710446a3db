//! `gpurun status`: each GPU's memory and load, the jobs on the GPUs, and the jobs that wait.

mod gather;
mod live;
mod screen;

use std::io::IsTerminal;

use super::args::StatusArgs;
use super::output;
use super::show::Document;
use super::show::status::Look;
use crate::fault::Fault;
use crate::sys::Env;
use gather::StatusReader;

pub fn run(env: &Env, args: &StatusArgs) -> Result<u8, Fault> {
    let common = &args.common;
    let width = terminal_width(env);
    let has_colour = width.is_some() && env.raw("NO_COLOR").is_none_or(|value| value.is_empty());
    let look = Look { width, has_colour, cpus: common.verbose };
    if let Some(interval) = args.watch {
        return live::run(env, args, look, interval);
    }
    let document = StatusReader::new(env, args.driver.settings())?.document();
    if common.json {
        return output::result(&document, common).map(|()| 0);
    }
    output::out(&document.tables(look))?;
    if !common.quiet {
        output::warn(document.warnings());
    }
    Ok(0)
}

/// The width of standard output, if that is a terminal that can show bars.
fn terminal_width(env: &Env) -> Option<usize> {
    if !std::io::stdout().is_terminal() || env.text("TERM") == Some("dumb") {
        return None;
    }
    Some(screen::size().width)
}
