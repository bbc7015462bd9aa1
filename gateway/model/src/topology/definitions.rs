use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Change, Error, ExchangeSettings, Name, PluginRecord, PluginSettings, QueueSettings, Result, Topology};

/// The whole topology, in the config file's shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Definitions {
    pub plugins: BTreeMap<Name, PluginSettings>,
    pub exchanges: BTreeMap<Name, ExchangeSettings>,
    pub queues: BTreeMap<Name, QueueSettings>,
}

impl Topology {
    pub fn definitions(&self, show_secrets: bool) -> Definitions {
        let exchange =
            |settings: &ExchangeSettings| if show_secrets { settings.clone() } else { self.hide_secrets(settings) };
        let queue =
            |settings: &QueueSettings| if show_secrets { settings.clone() } else { self.hide_secrets(settings) };
        Definitions {
            plugins: self.plugins.iter().map(|(name, plugin)| (name.clone(), plugin.settings.clone())).collect(),
            exchanges: self.exchanges.iter().map(|(name, it)| (name.clone(), exchange(&it.settings))).collect(),
            queues: self.queues.iter().map(|(name, it)| (name.clone(), queue(&it.settings))).collect(),
        }
    }

    /// The changes that make `definitions` hold. What they leave out stays as it is.
    pub fn changes_for(&self, definitions: &Definitions) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for (name, settings) in &definitions.plugins {
            let old = self.plugins.get(name).ok_or_else(|| {
                Error::invalid(format!("plugin {name:?} has no module yet; upload it with PUT /v1/plugins/{{name}}"))
            })?;
            if old.settings != *settings {
                let record = PluginRecord { settings: settings.clone(), ..(**old).clone() };
                changes.push(Change::PutPlugin(name.clone(), Box::new(record)));
            }
        }
        for (name, settings) in &definitions.exchanges {
            let (mut new, old) = (settings.clone(), self.exchanges.get(name).map(|old| &old.settings));
            self.restore_secrets(&mut new, old).map_err(|error| error.within(format_args!("exchange {name:?}")))?;
            if old != Some(&new) {
                changes.push(Change::PutExchange(name.clone(), Box::new(new)));
            }
        }
        for (name, settings) in &definitions.queues {
            let (mut new, old) = (settings.clone(), self.queues.get(name).map(|old| &old.settings));
            self.restore_secrets(&mut new, old).map_err(|error| error.within(format_args!("queue {name:?}")))?;
            if old != Some(&new) {
                changes.push(Change::PutQueue(name.clone(), Box::new(new)));
            }
        }
        Ok(changes)
    }
}
