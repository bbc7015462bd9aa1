use std::{collections::HashMap, num::NonZeroU64};

use super::for_each_seed;
use crate::state::dedup::{DedupKeys, Remembered};

#[test]
fn keys_last_for_their_windows_through_sweeps() {
    for_each_seed(3, |seed| {
        let (mut random, mut keys, mut map) = (fastrand::Rng::with_seed(seed), DedupKeys::default(), HashMap::new());
        // They fill several pages, but only two shards, and many share a hash.
        let all: Vec<_> = (0..16_000)
            .map(|nth| (random.u128(..4_000) * 0x9e37_79b9_7f4a_7c15) << 64 | nth << 32 | (nth % 2))
            .collect();
        for now in 0..60_000 {
            let key = *random.choice(&all).unwrap();
            let known = map.get(&key).filter(|(_, until)| now < *until).map(|(fingerprint, _)| *fingerprint);
            assert_eq!(keys.get(key, now), known);
            let (fingerprint, until) =
                (NonZeroU64::new(random.u64(..3)), now + random.u64(..[20_000, 5][now as usize / 20_000 % 2]));
            keys.insert(Remembered::new(key, fingerprint, until));
            map.insert(key, (fingerprint, until));
            if random.u16(..1_000) == 0 {
                let still = keys.still();
                std::iter::successors(Some(usize::MAX), |&before| keys.sweep(before, now)).for_each(drop);
                map.retain(|_, (_, until)| now < *until);
                assert_eq!(still.into_pages(now).flatten().count(), map.len());
                assert!(keys.earliest_end().is_none_or(|end| now < end && map.values().all(|it| end <= it.1)));
            }
            assert_eq!(keys.len(), map.len());
        }
    });
}

#[test]
fn making_room_for_a_key_sweeps_no_more_than_a_few_pages() {
    let mut keys = DedupKeys::default();
    (0..20_480).for_each(|nth: u128| keys.insert(Remembered::new(nth << 64 | nth, None, 10)));
    assert_eq!((keys.sweep_below(20_480, 9), keys.len()), (false, 20_480));
    assert_eq!((keys.sweep_below(20_481, 10), keys.len()), (true, 20_480));
    assert_eq!((keys.sweep_below(20_480, 10), keys.len()), (true, 18_432));
    assert_eq!((keys.sweep_below(1, 10), keys.len()), (false, 10_240));
}
