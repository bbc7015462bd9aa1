use hashbrown::HashMap;

use crate::{Binding, HeaderMatch, Headers, Text};

/// Finds bindings by a header that they need.
#[derive(Debug, Default)]
pub(super) struct HeaderIndex {
    /// By lowercase name and value. A binding that needs all its headers is under the rarest one only.
    candidates: HashMap<(Text, Text), Vec<usize>>,
    /// `all` of no headers.
    always: Vec<usize>,
}

fn pair(name: &str, value: &str) -> (Text, Text) {
    (Text::new(name).to_ascii_lowercase(), value.into())
}

impl HeaderIndex {
    pub fn new<'a>(bindings: impl Iterator<Item = &'a Binding> + Clone) -> Self {
        let pairs = |binding: &'a Binding| binding.headers.iter().map(|(name, value)| pair(name, value));
        let mut uses = HashMap::<(Text, Text), usize>::new();
        bindings.clone().flat_map(pairs).for_each(|pair| *uses.entry(pair).or_default() += 1);
        let mut index = Self::default();
        for (route, binding) in bindings.enumerate() {
            let mut list_under = |pair| index.candidates.entry(pair).or_default().push(route);
            match binding.matching {
                HeaderMatch::Any => pairs(binding).for_each(list_under),
                HeaderMatch::All => match pairs(binding).min_by_key(|pair| uses[pair]) {
                    Some(rarest) => list_under(rarest),
                    None => index.always.push(route),
                },
            }
        }
        index
    }

    pub fn matching<'a>(&self, headers: &Headers, binding: impl Fn(usize) -> &'a Binding, found: impl FnMut(usize)) {
        let holds = |&&route: &&usize| {
            let Binding { matching, headers: needed, .. } = binding(route);
            *matching == HeaderMatch::Any || needed.iter().all(|(name, value)| headers.get(name) == Some(value))
        };
        let candidates = headers.iter().filter_map(|(name, value)| self.candidates.get(&pair(name, value))).flatten();
        candidates.filter(holds).chain(&self.always).copied().for_each(found);
    }
}
