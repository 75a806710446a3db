//! What the library remembers between calls, apart for each process.
//!
//! A fork copies its parent's memory, with any lock that another thread held there. So a process
//! never waits for a lock that it has not made. Nor does it drop what its parent held, since it may
//! have closed those descriptors and used their numbers again.

use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use super::attached::Attached;
use super::options::CallOptions;
use super::record::CallRecord;
use crate::fault::Fault;
use crate::sys::interrupt;
use crate::sys::process::ProcessId;

/// Null, or a value that is never freed.
static CURRENT: AtomicPtr<ProcessState> = AtomicPtr::new(std::ptr::null_mut());

const LOCK_INTERVAL: Duration = Duration::from_millis(5);

pub struct ProcessState {
    process: ProcessId,
    /// The call of the process that this one is a fork of.
    pub before_fork: Option<EarlierCall>,
    calls: Mutex<CallState>,
}

#[derive(Default)]
pub struct CallState {
    pub attached: Option<Attached>,
    /// Whether the process has given back what the gpurun command gave it.
    pub has_left_command: bool,
}

#[derive(Clone)]
pub struct EarlierCall {
    pub record: CallRecord,
    pub options: CallOptions,
}

impl ProcessState {
    /// That of the calling process.
    pub fn current() -> &'static ProcessState {
        let process = ProcessId::current();
        loop {
            let pointer = CURRENT.load(Ordering::Acquire);
            // SAFETY: what it points at is never freed, and is only shared.
            let found = unsafe { pointer.as_ref() };
            if let Some(own) = found.filter(|state| state.process == process) {
                return own;
            }
            let before_fork = found.and_then(ProcessState::latest_call);
            let new = Box::new(ProcessState { process, before_fork, calls: Mutex::default() });
            // If another thread was quicker, the next round finds that thread's.
            let _ = CURRENT.compare_exchange(
                pointer,
                Box::into_raw(new),
                Ordering::AcqRel,
                Ordering::Acquire,
            );
        }
    }

    fn latest_call(&self) -> Option<EarlierCall> {
        let own = self.try_lock().and_then(|calls| {
            let Attached { record, options, .. } = calls.attached.as_ref()?;
            Some(EarlierCall { record: record.clone(), options: options.clone() })
        });
        own.or_else(|| self.before_fork.clone())
    }

    /// `None` while another call is at work.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, CallState>> {
        match self.calls.try_lock() {
            Ok(calls) => Some(calls),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Waits until another thread's call has ended, unless the caller interrupts that.
    pub fn lock(&self) -> Result<MutexGuard<'_, CallState>, Fault> {
        loop {
            match self.try_lock() {
                Some(calls) => return Ok(calls),
                None => interrupt::sleep(LOCK_INTERVAL).map_err(Fault::failed)?,
            }
        }
    }
}
