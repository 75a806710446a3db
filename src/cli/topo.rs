//! `gpurun topo`: the node as a table, JSON, a node file or `gres.conf` lines.

use super::args::TopoArgs;
use super::output;
use super::show::gres;
use super::show::node::NodeDocument;
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::node::file;
use crate::options::Settings;
use crate::sys::Env;

pub fn run(env: &Env, args: &TopoArgs) -> Result<u8, Fault> {
    let settings = Settings { topology: args.topology.clone(), ..args.driver.settings() };
    // Like nvidia-smi, it shows the GPUs that a mask hides too.
    let node_view = NodeView::look(env, &settings)?;
    let mut warnings = node_view.node.warnings.clone();
    if let Some(error) = node_view.own().error() {
        warnings.push(format!("no GPU: {error}"));
    }

    let node = &node_view.node;
    if let Some(path) = &args.save {
        output::save("--save", path, &file::to_toml(node).map_err(Fault::failed)?)?;
    } else if args.gres_conf {
        output::out(&gres::lines(node, node_view.own().vendor, &mut warnings)?)?;
    } else {
        output::result(&NodeDocument::new(node, &warnings), &args.common)?;
        return Ok(0);
    }
    if !args.common.quiet {
        output::warn(&warnings);
    }
    Ok(0)
}
