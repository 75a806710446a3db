//! Users, and the name of the machine.

use std::ffi::{CStr, CString, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// This machine's name without its domain.
pub fn host_name() -> String {
    let uname = rustix::system::uname();
    without_domain(&uname.nodename().to_string_lossy()).to_owned()
}

/// A host's name up to its first dot.
pub fn without_domain(host: &str) -> &str {
    host.split('.').next().unwrap_or(host)
}

/// The effective user id.
pub fn uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// A user's login name, or else the number.
pub fn user_name(uid: u32) -> String {
    let (mut entry, mut found, mut text) = (MaybeUninit::uninit(), std::ptr::null_mut(), [0; 4096]);
    // SAFETY: on success `found` points at `entry`, whose strings lie in `text`.
    unsafe {
        libc::getpwuid_r(uid, entry.as_mut_ptr(), text.as_mut_ptr(), text.len(), &mut found);
        found.as_ref().map_or(uid.to_string(), |entry| {
            CStr::from_ptr(entry.pw_name).to_string_lossy().into_owned()
        })
    }
}

/// A group's name, or else the number.
pub fn group_name(gid: u32) -> String {
    let (mut entry, mut found) = (MaybeUninit::uninit(), std::ptr::null_mut());
    // The entry lists every member too.
    let mut text = vec![0; 1 << 20];
    // SAFETY: on success `found` points at `entry`, whose strings lie in `text`.
    unsafe {
        libc::getgrgid_r(gid, entry.as_mut_ptr(), text.as_mut_ptr(), text.len(), &mut found);
        found.as_ref().map_or(gid.to_string(), |entry| {
            CStr::from_ptr(entry.gr_name).to_string_lossy().into_owned()
        })
    }
}

/// A user's home folder.
pub fn home_of(user: &str) -> Option<PathBuf> {
    let user = CString::new(user).ok()?;
    let (mut entry, mut found, mut text) = (MaybeUninit::uninit(), std::ptr::null_mut(), [0; 4096]);
    // SAFETY: on success `found` points at `entry`, whose strings lie in `text`.
    unsafe {
        libc::getpwnam_r(
            user.as_ptr(),
            entry.as_mut_ptr(),
            text.as_mut_ptr(),
            text.len(),
            &mut found,
        );
        Some(OsStr::from_bytes(CStr::from_ptr(found.as_ref()?.pw_dir).to_bytes()).into())
    }
}
