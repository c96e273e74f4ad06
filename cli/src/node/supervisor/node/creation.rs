//! Makes a queue manager's folder and volume, and gives it its addresses.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use highbar_kernel::ctka::Setting;
use highbar_linux::Volume;

use super::{Manager, Node, State, lock};
use crate::keypoint::write_ctka;
use crate::node::addresses::{PortPlan, facing};
use crate::node::config::{Config, DATA, DR_SECRET, Displays, Dr, HA_SECRET, Ha};
use crate::node::folder::{self, CONFIG, SCRIPT};
use crate::node::protocol::{DrPlan, HaPlan, Plan};

const HA_MANAGERS_MAX: usize = 16;

impl Node {
    pub(super) fn create(&self, plan: Plan) -> Result<Config> {
        let mut state = lock(&self.state);
        let (name, path) = (plan.name.clone(), self.folder.manager(&plan.name));
        ensure!(!state.managers.contains_key(&name), "{name} exists already");
        ensure!(!path.exists(), "{path:?} is in the way: move it or delete it");
        folder::create_private(&path).with_context(|| format!("cannot make {path:?}"))?;
        let furnish = || {
            let taken = [plan.taken.clone(), state.overview().addresses()].concat();
            let host = state.loopback_host().unwrap_or(Ipv4Addr::LOCALHOST.into());
            let mut config = Config {
                name: name.clone(),
                listen: plan.listen.address(host, &taken)?,
                settings: plan.settings.clone(),
                allows_anonymous: plan.allows_anonymous,
                options: Vec::new(),
                is_started: false,
                ended_as: Displays::default(),
                ha: None,
                dr: None,
            };
            plan.dr.iter().try_for_each(|dr| self.add_dr(&state, &mut config, dr))?;
            plan.ha.iter().try_for_each(|ha| self.add_ha(&state, &mut config, ha))?;
            let settings = plan.settings.iter().cloned().chain([format!("QMNAME={name}")]);
            let settings: Result<Vec<Setting>, _> = settings.map(|text| text.parse()).collect();
            write_ctka(&Volume::open_or_create(&path.join(DATA))?, &settings?)?;
            let script = path.join(SCRIPT);
            plan.script.iter().try_for_each(|it| folder::write(&script, it.as_bytes()))?;
            folder::write_json(&path.join(CONFIG), &config).map(|()| config)
        };
        let config = furnish().inspect_err(|_| drop(fs::remove_dir_all(&path)))?;
        state.managers.insert(name, Manager::new(path, config.clone(), &self.program));
        Ok(config)
    }

    pub(super) fn add_ha(&self, state: &State, config: &mut Config, plan: &HaPlan) -> Result<()> {
        let (group, overview) = (state.group()?, state.overview());
        ensure!(config.ha.is_none(), "{} is an HA queue manager already", config.name);
        ensure!(!group.is_suspended, "it is suspended: run sethagrp -r on it first");
        let count = overview.configs.iter().filter(|it| it.ha.is_some()).count();
        ensure!(count < HA_MANAGERS_MAX, "a node has at most {HA_MANAGERS_MAX} HA queue managers");
        plan.policy.check_in_group()?;
        let taken = [plan.taken.clone(), overview.addresses(), config.addresses(None)].concat();
        let hosts: Vec<_> = group.listen.iter().map(SocketAddr::ip).collect();
        let after_ours = group.listen.first().map_or(0, |own| own.port().saturating_add(1));
        let port =
            PortPlan { host: None, port: after_ours, is_firm: false }.port_on(&hosts, &taken)?;
        folder::write(&self.folder.manager(&config.name).join(HA_SECRET), plan.secret.as_bytes())?;
        let HaPlan { pair, policy, is_preferred, partner_port, .. } = plan.clone();
        config.ha =
            Some(Ha { pair, port, partner_port, policy, is_preferred, suspend_at_start: None });
        Ok(())
    }

    pub(super) fn add_dr(&self, state: &State, config: &mut Config, plan: &DrPlan) -> Result<()> {
        ensure!(config.dr.is_none(), "{} has disaster recovery already", config.name);
        let peer = *plan.peers.first().context("the other site has no address")?;
        let host = match plan.listen.host.or(state.loopback_host()) {
            Some(host) => host,
            None => facing(peer)?,
        };
        let own = [state.overview().addresses(), config.addresses(None)].concat();
        let listen = plan.listen.address(host, &[&own[..], &plan.taken, &plan.peers].concat())?;
        folder::write(&self.folder.manager(&config.name).join(DR_SECRET), plan.secret.as_bytes())?;
        let (peers, starts_as_secondary) = (plan.peers.clone(), plan.is_secondary);
        config.dr = Some(Dr { listen, peers, starts_as_secondary });
        Ok(())
    }
}

impl State {
    /// Nodes that share a machine can each have a loopback address, and the same ports.
    fn loopback_host(&self) -> Option<IpAddr> {
        Some(self.group.as_ref()?.listen.first()?.ip()).filter(IpAddr::is_loopback)
    }
}
