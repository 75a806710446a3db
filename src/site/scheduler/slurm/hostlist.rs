//! Slurm's short form for a list of nodes, as in `gpu[01-03,07],login`.

/// The names in a list; `None` if it is not one.
pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for pattern in split(list) {
        names.extend(expand_pattern(pattern)?);
    }
    Some(names)
}

/// The parts between those commas that are outside brackets.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    list.split(move |c| {
        match c {
            '[' | '(' => in_brackets = true,
            ']' | ')' => in_brackets = false,
            _ => {}
        }
        c == ',' && !in_brackets
    })
}

fn expand_pattern(pattern: &str) -> Option<Vec<String>> {
    let Some((prefix, rest)) = pattern.split_once('[') else { return Some(vec![pattern.into()]) };
    let (ranges, rest) = rest.split_once(']')?;
    let endings = expand_pattern(rest)?;
    let mut names = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        for number in first.parse::<u64>().ok()?..=last.parse().ok()? {
            names.extend(endings.iter().map(|ending| format!("{prefix}{number:0width$}{ending}")));
        }
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_expanded() {
        let names = |list| expand(list).map(|names| names.join(" "));
        assert_eq!(names("gpu[09-10,007],login").unwrap(), "gpu09 gpu10 gpu007 login");
        assert_eq!(names("r[1-2]n[9-10]b").unwrap(), "r1n9b r1n10b r2n9b r2n10b");
        assert_eq!(names("n[1-"), None);
    }
}
