//! The keys and sections of a file as TOML has them, each with its place in the text.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use toml::{Spanned, Value};

use super::scope::ScopeKind;

/// How a section starts, for messages.
pub const HEADINGS: &str = "[partition.gpu] or [node.\"gpu[01-16]\"]";

pub type Keys = BTreeMap<Spanned<String>, Value>;

#[derive(Default)]
pub struct FileOutline {
    /// Those before the first section.
    pub keys: Keys,
    /// In the order of the file.
    pub sections: Vec<SectionOutline>,
}

pub struct SectionOutline {
    pub kind: ScopeKind,
    pub pattern: Spanned<String>,
    pub keys: Keys,
}

impl<'de> Deserialize<'de> for FileOutline {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<FileOutline, D::Error> {
        source.deserialize_map(FileOutline::default())
    }
}

impl<'de> Visitor<'de> for FileOutline {
    type Value = FileOutline;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keys and sections")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<FileOutline, M::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            let Ok(kind) = key.get_ref().parse() else {
                self.keys.insert(key, map.next_value()?);
                continue;
            };
            for (pattern, keys) in map.next_value::<PartOfSection<PartOfSection<Value>>>()?.0 {
                self.sections.push(SectionOutline { kind, pattern, keys: keys.0 });
            }
        }
        self.sections.sort_by_key(|section| section.pattern.span().start);
        Ok(self)
    }
}

/// A table that a section's heading makes. Any other value in its place gets the headings as its fix.
struct PartOfSection<T>(BTreeMap<Spanned<String>, T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PartOfSection<T> {
    #[cold]
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(PartOfSection(BTreeMap::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for PartOfSection<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a section that starts like {HEADINGS}")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((key, value)) = map.next_entry()? {
            self.0.insert(key, value);
        }
        Ok(self)
    }
}
