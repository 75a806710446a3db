//! The options of a run, and lists of values for them.

/// One option of a run: its long name, and its value if it takes one.
#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    pub name: String,
    pub value: Option<String>,
}

impl Flag {
    pub fn new(name: &str, value: Option<&str>) -> Flag {
        Flag { name: name.into(), value: value.map(Into::into) }
    }

    /// An option with a value.
    pub fn with(name: &str, value: impl ToString) -> Flag {
        Flag { name: name.into(), value: Some(value.to_string()) }
    }

    /// As one word of a command line.
    pub fn word(&self) -> String {
        format!(
            "--{}{}",
            self.name,
            self.value.as_ref().map_or(String::new(), |value| format!("={value}"))
        )
    }
}

/// An option or a variable with the values to try.
#[derive(Clone, Debug)]
pub struct Axis {
    pub name: String,
    pub is_variable: bool,
    pub values: Vec<String>,
}

impl Axis {
    /// `list` has commas between the values. One that is repeated counts once.
    pub fn new(name: &str, is_variable: bool, list: &str) -> Axis {
        let mut seen = std::collections::HashSet::new();
        let values = list
            .split(',')
            .map(|value| value.trim().to_owned())
            .filter(|value| seen.insert(value.clone()));
        Axis { name: name.into(), is_variable, values: values.collect() }
    }

    /// The option that gives a run one of the values.
    pub fn flag(&self, value: &str) -> Flag {
        if self.is_variable {
            Flag::with("set", format!("{}={value}", self.name))
        } else {
            Flag::with(&self.name, value)
        }
    }
}

/// How many combinations the axes' values have.
pub fn count_combinations(axes: &[Axis]) -> usize {
    axes.iter().fold(1, |count, axis| count.saturating_mul(axis.values.len()))
}

/// The value on each axis for one combination, counted from 0. The last axis changes fastest.
pub fn combination(axes: &[Axis], number: usize) -> Vec<&String> {
    let mut stride = count_combinations(axes);
    let values = axes.iter().map(|axis| {
        stride /= axis.values.len();
        &axis.values[number / stride % axis.values.len()]
    });
    values.collect()
}
