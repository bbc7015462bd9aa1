//! The JSON fields that a plugin has read of its latest message. Its next hook mostly asks for the same ones, and
//! finding one means reading the body up to it.

use std::sync::{Arc, Weak};

use sortyard_model::{Message, Text, json_field};

const MOST_FIELDS: usize = 8;
const MOST_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Fields {
    /// It keeps its address from being used again, and an edited message has another.
    of: Weak<Message>,
    values: Vec<(Text, Option<Text>)>,
}

impl Fields {
    pub fn read(&mut self, message: &Arc<Message>, pointer: &str) -> Option<String> {
        if self.of.as_ptr() != Arc::as_ptr(message) {
            self.of = Arc::downgrade(message);
            self.values.clear();
        }
        if let Some((_, value)) = self.values.iter().find(|(known, _)| known == pointer) {
            return value.as_deref().map(Into::into);
        }
        let value = json_field(&message.body, pointer);
        if self.values.len() < MOST_FIELDS && pointer.len() + value.as_ref().map_or(0, |it| it.len()) <= MOST_BYTES {
            self.values.push((pointer.into(), value.as_deref().map(Into::into)));
        }
        value.map(Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_gets_the_fields_of_another() {
        let (mut fields, mut message) = (Fields::default(), Arc::<Message>::default());
        for round in 0..100 {
            let body = format!(r#"{{"n": {round}}}"#).into();
            match round % 3 {
                0 => Arc::make_mut(&mut message).body = body,
                _ => message = Arc::new(Message { body, ..Arc::unwrap_or_clone(message) }),
            }
            let read = ["/n", "/other", "/n", "/other"].map(|pointer| fields.read(&message, pointer));
            assert_eq!(read, [Some(round.to_string()), None, Some(round.to_string()), None]);
        }
    }
}
