//! A struct whose fields are options, each declared in one place.

use std::ffi::OsStr;

use super::parse::ValueError;
use super::spec::OptionSpec;

/// A struct of options. [`option_group`] makes one.
pub trait OptionGroup: Default {
    /// Its options.
    fn specs() -> impl Iterator<Item = &'static OptionSpec>;

    /// Gives the option of this name a value; a switch ignores it. `None` if there is no such option.
    fn set(&mut self, name: &str, value: &OsStr) -> Option<Result<(), ValueError>>;

    /// An option that a node's ranks must agree on, and that `other` sets differently.
    fn disagreement(&self, other: &Self) -> Option<&'static OptionSpec>;
}

/// How a field takes a parsed value.
pub trait Field<T> {
    fn store(&mut self, value: T);
}

impl<T> Field<T> for T {
    fn store(&mut self, value: T) {
        *self = value;
    }
}

impl<T> Field<T> for Option<T> {
    fn store(&mut self, value: T) {
        *self = Some(value);
    }
}

impl<T> Field<T> for Vec<T> {
    fn store(&mut self, value: T) {
        self.push(value);
    }
}

/// Declares a struct of options, with its `Default` and its [`OptionGroup`]. The groups that it
/// `includes` become fields too. Each option is written like this:
///
/// ```text
/// /// Its text in --help
/// field: Type = default => its OptionSpec, the function that parses a value;
/// ```
macro_rules! option_group {
    (
        $(#[$attribute:meta])*
        pub struct $group:ident $(includes ($($inner:ident: $inner_type:ty),+))? {
            $(
                $(#[doc = $help:literal])+
                $(#[serde($serde:meta)])?
                $field:ident: $type:ty = $default:expr => $spec:expr, $parse:expr;
            )+
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $group {
            $($(#[doc = $help])+ $(#[serde($serde)])? pub $field: $type,)+
            $($(pub $inner: $inner_type,)+)?
        }

        impl Default for $group {
            fn default() -> $group {
                $group { $($field: $default,)+ $($($inner: Default::default(),)+)? }
            }
        }

        impl $group {
            const SPECS: &[OptionSpec] = &[$(OptionSpec { help: concat!($($help),+).trim_ascii(), ..$spec }),+];
        }

        impl OptionGroup for $group {
            fn specs() -> impl Iterator<Item = &'static OptionSpec> {
                std::iter::empty()$($(.chain(<$inner_type>::specs()))+)?.chain($group::SPECS)
            }

            fn set(&mut self, name: &str, value: &std::ffi::OsStr) -> Option<Result<(), ValueError>> {
                $(if name == const { $spec.name } {
                    return Some($parse(value).map(|parsed| Field::store(&mut self.$field, parsed)));
                })+
                None$($(.or_else(|| self.$inner.set(name, value)))+)?
            }

            fn disagreement(&self, other: &$group) -> Option<&'static OptionSpec> {
                let differences = [$(self.$field != other.$field),+];
                let mut own = $group::SPECS.iter().zip(differences);
                own.find(|(spec, differs)| spec.is_node_wide && *differs)
                    .map(|(spec, _)| spec)
                    $($(.or_else(|| self.$inner.disagreement(&other.$inner)))+)?
            }
        }
    };
}

pub(super) use option_group;
