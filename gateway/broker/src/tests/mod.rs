//! Tests that drive the engine by hand, on a simulated disk and clock. Each run follows from its seed.

mod alone;
mod damage;
mod dedup_keys;
mod fuzz;
mod interleaving;
mod model;
mod packed_list;
mod power_loss;
mod rig;
mod simulated_disk;
mod slow_decisions;
mod space;
mod table;

/// The seeds to run: `SEED=n` for one, `SEEDS=n` for that many, and otherwise `default`.
fn for_each_seed(default: u64, run: impl Fn(u64)) {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    for seed in number("SEED").map_or(0..number("SEEDS").unwrap_or(default), |seed| seed..seed + 1) {
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(seed))).is_err() {
            panic!("replay this failure with SEED={seed}");
        }
    }
}
