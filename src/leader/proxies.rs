//! Acting in every device view. The leader acts in its own view, and has a proxy in every other.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use crate::discover::{NodeView, Scans};
use crate::fault::Fault;
use crate::gpu::{DeviceView, Purpose, ScanNeeds, read_gpus};
use crate::protocol::{RankRequest, SidecarReply, ViewRequest, scan_time_limit};
use crate::site::Job;
use crate::sys::sidecar::{Sidecar, SidecarAddress, SidecarError, SidecarSpec};
use crate::sys::socket::{Channel, IO_TIMEOUT};
use crate::sys::{CpuSet, Env};

/// The ranks that act for each device view, and the sidecars that they have started.
#[derive(Default)]
pub struct ViewProxies {
    /// The key of each other view, with the channel to its proxy.
    channels: Vec<(String, Channel)>,
    /// The sidecars that the leader has started for its own view.
    pub sidecars: Vec<Sidecar>,
    /// All the node's sidecars, each with the key of its view.
    pub addresses: Vec<(String, SidecarAddress)>,
    /// For a late rank, those of them that the others had started.
    earlier: Vec<(String, SidecarAddress)>,
}

/// A sidecar that some ranks need.
pub struct SidecarOrder<'a, T> {
    /// Its role.
    pub role: &'static str,
    /// What that role needs to know.
    pub task: &'a T,
    /// The ranks, which share a device view.
    pub ranks: &'a [&'a RankRequest],
    /// How long it may take to start.
    pub limit: Duration,
}

/// Why work in a device view failed.
#[derive(Debug, thiserror::Error)]
pub enum ViewError {
    #[error("a rank with GPUs of its own ended or hung before the job could start ({0})")]
    ProxyLost(#[from] std::io::Error),
    #[error(
        "the ranks are in separate PID namespaces, where their end cannot be seen; put gpurun before the container command"
    )]
    SeparateNamespaces,
    #[error(transparent)]
    Sidecar(#[from] SidecarError),
}

/// A sidecar can watch only ranks whose pids mean the same to it.
pub fn check_one_namespace(own: &RankRequest, requests: &[RankRequest]) -> Result<(), ViewError> {
    if requests.iter().any(|request| request.namespace != own.namespace) {
        return Err(ViewError::SeparateNamespaces);
    }
    Ok(())
}

impl ViewProxies {
    /// With the sidecars that the node has already.
    pub fn new(earlier: Vec<(String, SidecarAddress)>) -> ViewProxies {
        ViewProxies { addresses: earlier.clone(), earlier, ..ViewProxies::default() }
    }

    /// Makes a follower the proxy for its view.
    pub fn add(&mut self, view: &str, channel: Channel) {
        self.channels.push((view.to_owned(), channel));
    }

    /// Lets the proxies go on to wait for their placements.
    pub fn hang_up(&mut self) {
        self.channels.clear();
    }

    /// Scans the GPUs of every view, all at the same time.
    pub fn scan_all_views(
        &mut self,
        job: &Job,
        own: &RankRequest,
        requests: &[RankRequest],
    ) -> Result<Scans, Fault> {
        let lost = |error| Fault::failed(ViewError::ProxyLost(error));
        let purpose = if job.preview { Purpose::Look } else { Purpose::Launch };
        let need_order = |view: &str| {
            requests.iter().any(|request| request.view == view && request.mask().needs_cuda_order())
        };
        for (view, channel) in &mut self.channels {
            let request = ViewRequest::ReadGpus { need_order: need_order(view), purpose };
            channel.send(&request, IO_TIMEOUT).map_err(lost)?;
        }
        // A report draws the links.
        let links = job.identity.local_size > 1
            || own.may_take_several_gpus()
            || own.settings.report.is_some();
        let needs = ScanNeeds { order: need_order(&own.view), links };
        let own_scan = read_gpus(&job.env, &own.settings, needs, purpose);
        let mut others = Vec::new();
        for (view, channel) in &mut self.channels {
            let scan = channel.receive(scan_time_limit(&own.settings)).map_err(lost)?;
            others.push((view.clone(), scan));
        }
        Ok(Scans { own: own_scan, others })
    }

    /// Has a sidecar joined or started. Returns the file or folder that it works in.
    pub fn start_sidecar(
        &mut self,
        env: &Env,
        node_view: &NodeView,
        order: &SidecarOrder<impl Serialize>,
    ) -> Result<OsString, ViewError> {
        let view = &order.ranks[0].view;
        let spec = order.spec(env, node_view.seen_by(view))?;
        let mut is_replacement = false;
        for (_, address) in
            self.earlier.iter().filter(|(key, address)| key == view && address.role == order.role)
        {
            // A container may have a /dev/shm of its own.
            if Path::new(&address.place).exists() && address.join(&spec) {
                return Ok(address.place.clone());
            }
            is_replacement = true;
        }
        let address = match self.channels.iter_mut().find(|(key, _)| key == view) {
            Some((_, channel)) => {
                channel.send(&ViewRequest::Start(spec), IO_TIMEOUT)?;
                let reply: SidecarReply = channel.receive(order.limit + IO_TIMEOUT * 2)?;
                reply.map_err(SidecarError::Refused)?
            }
            None => {
                let mut sidecar = Sidecar::start(spec)?;
                sidecar.is_replacement = is_replacement;
                let address = sidecar.address.clone();
                self.sidecars.push(sidecar);
                address
            }
        };
        self.addresses.push((view.clone(), address.clone()));
        Ok(address.place)
    }
}

impl<T: Serialize> SidecarOrder<'_, T> {
    fn spec(&self, env: &Env, view: DeviceView) -> Result<SidecarSpec, SidecarError> {
        let variables = view.shim().map(|shim| shim.variables(env)).unwrap_or_default();
        let present = self.ranks.iter().filter(|rank| !rank.is_absent);
        Ok(SidecarSpec {
            role: self.role.into(),
            task: serde_json::to_value(self.task).map_err(std::io::Error::from)?,
            ranks: present.map(|rank| rank.process).collect(),
            cpus: CpuSet::union(self.ranks.iter().map(|rank| &rank.cpus)),
            variables: variables.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            limit: self.limit,
        })
    }
}
