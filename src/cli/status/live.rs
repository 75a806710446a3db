//! `gpurun status --watch`: the same tables, kept up to date.

use std::io;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use super::gather::StatusReader;
use super::screen::{self, Screen};
use crate::cli::args::StatusArgs;
use crate::cli::output;
use crate::cli::show::status::{Look, StatusDocument};
use crate::cli::show::{Document, clip, json_line};
use crate::fault::Fault;
use crate::sys::signals::{self, Signals};
use crate::sys::{Env, reason};
use crate::units::rough_time;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// How soon a new reading or a signal is noticed.
const TICK: Duration = Duration::from_millis(50);

type Readings = Receiver<Result<StatusDocument, Fault>>;

/// Why the view was left.
enum Leaving {
    Quit,
    Signal(libc::c_int),
    Failed(Fault),
}

pub fn run(env: &Env, args: &StatusArgs, look: Look, interval: Duration) -> Result<u8, Fault> {
    if interval < SHORTEST_INTERVAL {
        return Err(Fault::usage(format!(
            "--watch {} is too often; give 100ms or more",
            rough_time(interval)
        )));
    }
    if args.common.json {
        return print_each(read_every(StatusReader::new(env, args.driver.settings())?, interval));
    }
    if look.width.is_none() {
        return Err(Fault::usage(
            "--watch needs a terminal; add --json to get one line for each reading instead",
        ));
    }
    let reader = StatusReader::new(env, args.driver.settings())?;
    let mut view = LiveView { document: reader.document(), look, interval, top: 0 };
    // Held before the thread starts, so that none ends the process while the terminal is raw.
    let signals = Signals::hold_only([libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGTSTP]);
    let readings = read_every(reader, interval);
    loop {
        let leaving = view.show(&readings, &signals).map_err(|error| {
            Fault::failed(format!("--watch cannot use the terminal: {}", reason(&error)))
        })?;
        match leaving {
            Leaving::Quit => return Ok(0),
            Leaving::Signal(number) => signals::submit_to(number),
            Leaving::Failed(fault) => return Err(fault),
        }
    }
}

/// Reads on a thread of its own, so that a slow driver does not hold up the keys.
fn read_every(mut reader: StatusReader, interval: Duration) -> Readings {
    let (sender, readings) = mpsc::sync_channel(0);
    std::thread::spawn(move || {
        let mut reading = Ok(reader.document());
        while sender.send(reading).is_ok() {
            std::thread::sleep(interval);
            reading = reader.refresh().map(|()| reader.document());
        }
    });
    readings
}

/// Prints JSON lines until their reader has seen enough.
fn print_each(readings: Readings) -> Result<u8, Fault> {
    for reading in readings {
        if !output::out_to_reader(&json_line(&reading?))? {
            break;
        }
    }
    Ok(0)
}

struct LiveView {
    document: StatusDocument,
    look: Look,
    interval: Duration,
    /// The first line that is shown.
    top: usize,
}

impl LiveView {
    fn show(&mut self, readings: &Readings, signals: &Signals) -> io::Result<Leaving> {
        let screen = Screen::enter()?;
        let mut has_changed = true;
        loop {
            if std::mem::take(&mut has_changed) {
                screen.draw(&self.frame())?;
            }
            if let Some(signal) = signals.pending() {
                return Ok(Leaving::Signal(signal.number));
            }
            match readings.try_recv() {
                Ok(Ok(document)) => (self.document, has_changed) = (document, true),
                Ok(Err(fault)) => return Ok(Leaving::Failed(fault)),
                Err(TryRecvError::Empty | TryRecvError::Disconnected) => {}
            }
            if event::poll(TICK)? {
                has_changed = true;
                if let Event::Key(key) = event::read()?
                    && let Some(leaving) = self.press(key)
                {
                    return Ok(leaving);
                }
            }
        }
    }

    fn press(&mut self, key: KeyEvent) -> Option<Leaving> {
        let page = screen::size().height.saturating_sub(2);
        let has_control = key.modifiers.contains(KeyModifiers::CONTROL);
        self.top = match key.code {
            KeyCode::Char('z') if has_control => return Some(Leaving::Signal(libc::SIGTSTP)),
            KeyCode::Char('c') if has_control => return Some(Leaving::Quit),
            KeyCode::Char('q') | KeyCode::Esc => return Some(Leaving::Quit),
            KeyCode::Up | KeyCode::Char('k') => self.top.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.top.saturating_add(1),
            KeyCode::PageUp => self.top.saturating_sub(page),
            KeyCode::PageDown | KeyCode::Char(' ') => self.top.saturating_add(page),
            KeyCode::Home => 0,
            KeyCode::End => usize::MAX,
            _ => self.top,
        };
        None
    }

    /// One line for each row of the screen. The last tells of the keys.
    fn frame(&mut self) -> Vec<String> {
        let size = screen::size();
        let mut text = self.document.tables(Look { width: Some(size.width), ..self.look });
        for warning in self.document.warnings() {
            text += &format!("\nwarning: {warning}");
        }
        let (total, rows) = (text.lines().count(), size.height - 1);
        self.top = self.top.min(total.saturating_sub(rows));

        let mut footer =
            format!("{}, every {}", self.document.summary(), rough_time(self.interval));
        if total > rows {
            footer +=
                &format!("; lines {}-{} of {total}, arrows scroll", self.top + 1, self.top + rows);
        }
        let mut lines: Vec<String> =
            text.lines().skip(self.top).take(rows).map(String::from).collect();
        lines.resize(rows, String::new());
        lines.push(self.look.dim(&format!("{footer}; q quits")));
        lines.iter().map(|line| clip(line, size.width)).collect()
    }
}
