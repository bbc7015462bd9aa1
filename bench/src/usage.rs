//! What a server's processes have used.

use std::{fs, ops::Add};

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu_seconds: f64,
    /// The kernel's part of that.
    pub kernel_seconds: f64,
    pub megabytes: f64,
    pub peak_megabytes: f64,
    pub threads: f64,
}

impl Usage {
    /// Of the process with this id, and of the group that it leads.
    pub fn of(id: u32) -> Self {
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
        processes
            .filter_map(|entry| Self::if_member(entry.file_name().to_str()?.parse().ok()?, id))
            .fold(Self::default(), Add::add)
    }

    fn if_member(process: u32, leader: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        // Counted as in proc(5), after the name, which may hold spaces.
        let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse::<f64>().ok();
        if process != leader && field(5)? != f64::from(leader) {
            return None;
        }
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        let megabytes = |name: &str| {
            let kibibytes: f64 =
                status.lines().find_map(|line| line.strip_prefix(name))?.trim_end_matches("kB").trim().parse().ok()?;
            Some(kibibytes * 1024.0 / 1e6)
        };
        let seconds = |number: usize| Some(field(number)? / rustix::param::clock_ticks_per_second() as f64);
        Some(Self {
            cpu_seconds: seconds(14)? + seconds(15)?,
            kernel_seconds: seconds(15)?,
            megabytes: megabytes("VmRSS:")?,
            peak_megabytes: megabytes("VmHWM:")?,
            threads: field(20)?,
        })
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpu_seconds: self.cpu_seconds + other.cpu_seconds,
            kernel_seconds: self.kernel_seconds + other.kernel_seconds,
            megabytes: self.megabytes + other.megabytes,
            peak_megabytes: self.peak_megabytes + other.peak_megabytes,
            threads: self.threads + other.threads,
        }
    }
}
