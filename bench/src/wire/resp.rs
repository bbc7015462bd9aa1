//! Redis's protocol, version 2.

use anyhow::{Result, bail};

use super::{Wire, line};

pub fn command(words: &[&[u8]]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

/// Waits for `count` replies, and shows `string` each bulk string in them, with where it is.
pub async fn replies(wire: &mut Wire, count: usize, mut string: impl FnMut(std::ops::Range<usize>)) -> Result<&[u8]> {
    let (mut at, mut owed) = (0, count as i64);
    wire.answer(|bytes| {
        while owed > 0 {
            let Some((head, next)) = bytes.get(at..).and_then(line) else { return Ok(None) };
            let number = || String::from_utf8_lossy(&head[1..]).parse::<i64>();
            (at, owed) = (at + next, owed - 1);
            match head[0] {
                b'-' => bail!("{}", String::from_utf8_lossy(head)),
                b'*' => owed += number()?.max(0),
                b'$' if head[1] != b'-' => {
                    let length = number()? as usize;
                    string(at..at + length);
                    at += length + 2;
                }
                _ => {}
            }
        }
        Ok(Some(at))
    })
    .await
}
