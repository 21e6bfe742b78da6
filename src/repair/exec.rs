//! The repair as a DataFusion execution plan. Nothing happens until its stream is polled.

use std::fmt;
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{TryStreamExt, stream};

use super::{Call, Measures, Repairs, Request};
use crate::error::Error;
use crate::metrics::Service;
use crate::progress::Phase;
use crate::report::{self, Report};

#[derive(Clone)]
pub struct RepairExec {
    repairs: Arc<Repairs>,
    request: Arc<Request>,
    call: Arc<Call>,
    /// Plans the `WHERE` clause for each table.
    state: Arc<SessionState>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl RepairExec {
    pub fn new(repairs: Arc<Repairs>, request: Arc<Request>, call: Arc<Call>, state: SessionState) -> Self {
        let columns = EquivalenceProperties::new(Arc::clone(&report::SCHEMA));
        let properties = PlanProperties::new(
            columns,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        )
        .with_scheduling_type(SchedulingType::Cooperative);
        Self {
            repairs,
            request,
            call,
            state: Arc::new(state),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    async fn run(self) -> Result<Vec<Report>, Error> {
        let run = self.repairs.start(&self.call);
        let measures = Arc::clone(&run.measures);
        // The run is a task of its own, so that it ends in order, and is recorded, whatever drops this stream.
        let _nobody_reads_it = self.request.dry_run.then(|| run.stop.on_drop());
        let (request, state) = (Arc::clone(&self.request), Arc::clone(&self.state));
        let reports = self.repairs.tasks.spawn(async move { run.repair(&request, &state).await }).await??;
        self.publish(&measures, &reports);
        Ok(reports)
    }

    fn publish(&self, measures: &Measures, reports: &[Report]) {
        let metric = || MetricBuilder::new(&self.metrics);
        let traffic = &measures.traffic;
        metric()
            .output_rows(0)
            .add(reports.iter().flat_map(|report| &report.sections).map(|(_, rows)| rows.len()).sum());
        for (name, count) in [
            ("partitions_found", *measures.found.lock()),
            ("storage_requests", traffic.requests(Service::Storage)),
            ("storage_retries", traffic.retries(Service::Storage)),
            ("catalog_requests", traffic.requests(Service::Catalog)),
            ("catalog_retries", traffic.retries(Service::Catalog)),
        ] {
            metric().counter(name, 0).add(count);
        }
        for (name, phase) in [
            ("wait_time", Phase::Waiting),
            ("list_time", Phase::Listing),
            ("measure_time", Phase::Measuring),
            ("add_time", Phase::Adding),
            ("drop_time", Phase::Dropping),
        ] {
            let time = metric().subset_time(name, 0);
            measures
                .phases
                .lock()
                .iter()
                .filter(|(timed, _)| *timed == phase)
                .for_each(|(_, length)| time.add_duration(*length));
        }
    }
}

impl fmt::Debug for RepairExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for RepairExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "RepairExec: {}", self.request)
    }
}

impl ExecutionPlan for RepairExec {
    fn name(&self) -> &'static str {
        "RepairExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let reports = stream::once(Box::pin(self.clone().run()));
        let batches =
            reports.map_ok(|reports| stream::iter(reports.into_iter().flat_map(Report::into_batches))).try_flatten();
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(
            Arc::clone(&report::SCHEMA),
            batches.map_err(DataFusionError::from),
        ))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
