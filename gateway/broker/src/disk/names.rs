use std::fmt;

/// Every file that the broker keeps. It leaves any other alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileName {
    Segment(u32),
    /// A freed segment, kept to be written over.
    Spare(u32),
    /// Copy 1 or 2.
    Checkpoint(u8),
    Seal,
    Reserve,
    /// By its SHA-256 in hex.
    Module(String),
    Draft(Box<FileName>),
    /// Bytes of a file that were set aside for people to look at, and when. They are never read or removed.
    Aside(Box<FileName>, u64),
}

impl FileName {
    pub const CHECKPOINTS: [Self; 2] = [Self::Checkpoint(1), Self::Checkpoint(2)];

    pub fn draft(&self) -> Self {
        Self::Draft(Box::new(self.clone()))
    }

    pub fn segment(&self) -> Option<u32> {
        if let Self::Segment(number) = self { Some(*number) } else { None }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let name = if let Some(name) = text.strip_suffix(".draft") {
            Self::Draft(Box::new(Self::parse(name)?))
        } else if let Some((name, time)) = text.rsplit_once(".aside-") {
            Self::Aside(Box::new(Self::parse(name)?), time.parse().ok()?)
        } else {
            match text.split_once('-') {
                Some(("segment", number)) => Self::Segment(number.parse().ok()?),
                Some(("spare", number)) => Self::Spare(number.parse().ok()?),
                Some(("checkpoint", copy)) => Self::Checkpoint(copy.parse().ok()?),
                Some(("module", hash)) if hash.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                    Self::Module(hash.into())
                }
                _ => [Self::Seal, Self::Reserve].into_iter().find(|name| name.to_string() == text)?,
            }
        };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Segment(number) => write!(f, "segment-{number:010}"),
            Self::Spare(number) => write!(f, "spare-{number:010}"),
            Self::Checkpoint(copy) => write!(f, "checkpoint-{copy}"),
            Self::Seal => f.write_str("seal"),
            Self::Reserve => f.write_str("reserve"),
            Self::Module(hash) => write!(f, "module-{hash}"),
            Self::Draft(name) => write!(f, "{name}.draft"),
            Self::Aside(name, time) => write!(f, "{name}.aside-{time}"),
        }
    }
}
