pub(crate) mod backup;
pub(crate) mod consume;
mod document;
pub(crate) mod messages;
pub(crate) mod operate;
pub(crate) mod plugins;
pub(crate) mod publish;
pub(crate) mod status;
pub(crate) mod topology;
