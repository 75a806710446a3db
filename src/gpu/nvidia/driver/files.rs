//! What the name of a driver library's file says about it.

use std::path::Path;

use super::version::branch;
use crate::sys::file_name;

/// The 570.172.08 of `libcuda.so.570.172.08`.
pub fn version_of(library: &Path) -> Option<String> {
    let name = file_name(library);
    let version = name.split_once(".so.")?.1;
    (version.contains('.') && branch(version)? >= 100).then(|| version.to_owned())
}

/// Whether a file is one of the toolkit's stubs, which serve only for linking.
pub fn is_stub(library: &Path) -> bool {
    library.parent().is_some_and(|folder| folder.ends_with("stubs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_keep_their_leading_zeros() {
        assert_eq!(version_of("/x/libcuda.so.570.172.08".as_ref()).as_deref(), Some("570.172.08"));
        assert_eq!(version_of("/x/libcuda.so.1.1".as_ref()), None);
    }
}
