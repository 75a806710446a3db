//! TOML that people have edited, for node files and configuration files alike.

use serde::de::DeserializeOwned;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::text::{BadCharacter, ParseError, STRAY_BYTE, line_at};
use super::toml_limits;

/// Parses `text`. An error names the line and quotes it, since the cause may not name the key.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    let compact = toml_limits::checked(text)?;
    check_characters(text)?;
    toml::from_str(&compact).map_err(|error| {
        let number = line_at(text, error.span().map_or(0, |span| span.start));
        let line = text.lines().nth(number - 1).unwrap_or_default();
        if line.trim_start().starts_with("```") {
            return ParseError::new(number, "``` is Markdown and not TOML; delete this line");
        }
        let cause = error
            .message()
            .trim()
            .replace("expected u32", "expected a whole number without quotes");
        let start: String = line.trim().replace(STRAY_BYTE, "\u{fffd}").chars().take(60).collect();
        ParseError::new(number, format!("{start}: {cause}"))
    })
}

/// The parser would accept a stray byte in a string, and would not name an odd space.
fn check_characters(text: &str) -> Result<(), ParseError> {
    for token in Source::new(text).lex() {
        let span = token.span();
        for (offset, c) in text[span.start()..span.end()].char_indices() {
            let bad = match token.kind() {
                TokenKind::Comment if c != '\0' => None,
                TokenKind::Atom => BadCharacter::outside_quotes(c),
                _ => BadCharacter::inside_quotes(c),
            };
            if let Some(bad) = bad {
                return Err(ParseError::at(text, span.start() + offset, bad));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_byte_in_a_quoted_line_is_shown_as_the_replacement_character() {
        let error = parse::<toml::Table>(&format!("mps = on # caf{STRAY_BYTE}")).unwrap_err();
        assert!(error.cause.starts_with("mps = on # caf\u{fffd}: "), "{error}");
    }
}
