//! Where the leader gets the node from. A job that waits for a GPU reads it many times.

use super::proxies::ViewProxies;
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::protocol::RankRequest;
use crate::site::Job;

pub enum NodeSource<'a> {
    /// It has been read already, for a preview.
    Known(&'a NodeView),
    /// It is the saved node that the options name, or else this machine as these ranks see it.
    Ranks { present: &'a [RankRequest], proxies: &'a mut ViewProxies },
}

impl NodeSource<'_> {
    pub fn read(&mut self, job: &Job, own: &RankRequest) -> Result<NodeView, Fault> {
        match (self, &own.settings.topology) {
            (NodeSource::Known(node_view), _) => Ok(node_view.clone()),
            (NodeSource::Ranks { .. }, Some(path)) => NodeView::saved(path, &own.settings),
            (NodeSource::Ranks { present, proxies }, None) => {
                NodeView::live(&job.env, || proxies.scan_all_views(job, own, present))
            }
        }
    }
}
