# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.sampling.cost_forecast import ModelForecast as Estimate  # noqa
    from pipeline.sampling.cost_forecast import budget_waves as budget_waves
    from pipeline.sampling.cost_forecast import forecast_models as estimates  # noqa
    from pipeline.sampling.cost_forecast import total_usd as total_usd
else:
    def __getattr__(name):
        moved = {'Estimate': ('pipeline.sampling.cost_forecast', 'ModelForecast'), 'budget_waves': ('pipeline.sampling.cost_forecast', 'budget_waves'), 'estimates': ('pipeline.sampling.cost_forecast', 'forecast_models'), 'total_usd': ('pipeline.sampling.cost_forecast', 'total_usd')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
