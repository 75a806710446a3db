//! Calling a vendor's C library, which is loaded at run time.

/// A call that has failed.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The library is too old to have the function.
    #[error("the library lacks {0}, so it is too old")]
    Missing(&'static str),
    /// The function returned an error.
    #[error("{function} failed: {meaning}")]
    Failed { function: &'static str, meaning: String },
}

/// Declares a loaded library with some of its functions. Each returns a status, which is 0 for
/// success, and which `$describe` puts into words otherwise.
macro_rules! c_library {
    (
        $(#[$doc:meta])*
        pub struct $library:ident, errors = $describe:path;
        $(fn $function:ident($($argument:ident: $kind:ty),* $(,)?);)*
    ) => {
        $(#[$doc])*
        pub struct $library(std::mem::ManuallyDrop<libloading::Library>);

        #[allow(non_snake_case, clippy::too_many_arguments, reason = "these are the C functions")]
        impl $library {
            /// Loads a file for good, since a runtime's threads outlive every call.
            pub fn load(file: impl AsRef<std::ffi::OsStr>) -> Result<$library, libloading::Error> {
                // SAFETY: the library's initialisers are meant to run on being loaded this way.
                let library = unsafe { libloading::Library::new(file) }?;
                Ok($library(std::mem::ManuallyDrop::new(library)))
            }

            $(
                /// # Safety
                /// The arguments must be valid for the C function.
                pub unsafe fn $function(
                    &self,
                    $($argument: $kind),*
                ) -> Result<(), $crate::gpu::runtime::CallError> {
                    use $crate::gpu::runtime::CallError;
                    let function = stringify!($function);
                    // SAFETY: the type is that of the vendor's header, and the caller vouches for the rest.
                    let status = unsafe {
                        let symbol = self.0.get::<unsafe extern "C" fn($($kind),*) -> u32>(function.as_bytes());
                        symbol.map_err(|_| CallError::Missing(function))?($($argument),*)
                    };
                    match status {
                        0 => Ok(()),
                        _ => Err(CallError::Failed { function, meaning: $describe(status) }),
                    }
                }
            )*
        }
    };
}

pub(super) use c_library;

/// An object of such a library.
pub type Handle = *mut std::ffi::c_void;

/// The object that `make` writes through the pointer that it is given.
pub fn made(make: impl FnOnce(*mut Handle) -> Result<(), CallError>) -> Result<Handle, CallError> {
    let mut handle = std::ptr::null_mut();
    make(&mut handle)?;
    Ok(handle)
}
