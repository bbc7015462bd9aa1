use std::collections::BTreeMap;

use super::for_each_seed;
use crate::{
    journal::{Position, payload::Place},
    state::{
        entry::{Entry, Phase},
        table::Table,
    },
};

#[test]
fn a_table_acts_as_a_sorted_map_and_its_copies_stand_still() {
    for_each_seed(20, |seed| {
        let (mut random, mut table, mut map) = (fastrand::Rng::with_seed(seed), Table::default(), BTreeMap::new());
        let place = Place { position: Position::default(), body_bytes: 0, head_class: 0, id_tag: 0 };
        let mut copies = Vec::new();
        for step in 0..4_000 {
            let (seq, entry) = (random.u64(..300), Entry::plain(place, step, Phase::Dead));
            assert_eq!(table.get(seq), map.get(&seq));
            assert_eq!(table.remove(seq), map.remove(&seq));
            // It fills and empties in turn.
            if random.u8(..20) < [19, 1][step as usize / 1_000 % 2] {
                table.insert(seq, entry.clone());
                map.insert(seq, entry);
            }
            copies.extend((step % 100 == 0).then(|| (table.clone(), map.clone())));
        }
        for (table, map) in copies {
            let from = random.u64(..320);
            assert!(table.iter_from(from).eq(map.range(from..).map(|(&seq, entry)| (seq, entry.clone()))));
            assert_eq!(table.len(), map.len());
        }
    });
}
