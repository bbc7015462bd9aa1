use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use imbl::OrdMap;

use super::{headers::HeaderIndex, topic::TopicIndex};
use crate::{Binding, ExchangeKind, Headers, Node, Text};

/// The bindings that leave one exchange. Their index is built on first use, so a run of edits builds it once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outlets {
    bindings: OrdMap<Node, Vec<Binding>>,
    index: OnceLock<Arc<Index>>,
}

#[derive(Debug)]
struct Index {
    routes: Vec<(Node, Binding)>,
    /// Yields positions in `routes`.
    matcher: Matcher,
}

#[derive(Debug)]
enum Matcher {
    Direct(HashMap<Text, Vec<usize>>),
    Fanout,
    Topic(TopicIndex),
    Headers(HeaderIndex),
}

impl Outlets {
    pub fn bind(&mut self, to: &Node, binding: &Binding) {
        self.bindings.entry(to.clone()).or_default().push(binding.clone());
    }

    pub fn unbind(&mut self, to: &Node) {
        self.bindings.remove(to);
    }

    pub fn forget_index(&mut self) {
        self.index.take();
    }

    pub fn matching<'a>(
        &'a self,
        kind: ExchangeKind,
        key: &str,
        headers: &Headers,
        mut found: impl FnMut(&'a Node, &'a Binding),
    ) {
        let Index { routes, matcher } = &**self.index.get_or_init(|| Arc::new(self.build(kind)));
        let found = |route: usize| found(&routes[route].0, &routes[route].1);
        match matcher {
            Matcher::Direct(by_key) => by_key.get(key).into_iter().flatten().copied().for_each(found),
            Matcher::Fanout => (0..routes.len()).for_each(found),
            Matcher::Topic(index) => index.matching(key, found),
            Matcher::Headers(index) => index.matching(headers, |route| &routes[route].1, found),
        }
    }

    fn build(&self, kind: ExchangeKind) -> Index {
        let routes: Vec<_> = self
            .bindings
            .iter()
            .flat_map(|(to, list)| list.iter().map(|binding| (to.clone(), binding.clone())))
            .collect();
        let bindings = routes.iter().map(|(_, binding)| binding);
        let matcher = match kind {
            ExchangeKind::Direct => {
                let mut by_key = HashMap::<Text, Vec<usize>>::new();
                bindings
                    .enumerate()
                    .for_each(|(route, binding)| by_key.entry(binding.key.clone()).or_default().push(route));
                Matcher::Direct(by_key)
            }
            ExchangeKind::Fanout => Matcher::Fanout,
            ExchangeKind::Topic => Matcher::Topic(TopicIndex::new(bindings.map(|binding| binding.key.as_str()))),
            ExchangeKind::Headers => Matcher::Headers(HeaderIndex::new(bindings)),
        };
        Index { routes, matcher }
    }
}
